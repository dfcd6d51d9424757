// Export, and import with a preview.

import { download, dryRun, path, post } from "../api.js";
import { harmsOf, outlook } from "../costs.js";
import { ask, attempt } from "../dialog.js";
import { h } from "../dom.js";
import { choice, field, readFields } from "../fields.js";
import { count } from "../format.js";
import { button, card, heading } from "../parts.js";

const LINES_SHOWN = 20;
const SECTIONS = { queues: "channels", vhosts: "virtual hosts" };

const target = (scope) => (scope ? path`definitions/${scope}` : "definitions");

async function save({ scope }) {
  const url = URL.createObjectURL(new Blob([await download(target(scope))], { type: "application/json" }));
  h("a", { href: url, download: "redmq-definitions.json" }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

const tally = (counts) =>
  Object.entries(counts)
    .map(([section, number]) => `${SECTIONS[section] ?? section.replaceAll("_", " ")} (${count(number)})`)
    .join(", ");

const some = (lines) => [
  ...lines.slice(0, LINES_SHOWN),
  lines.length > LINES_SHOWN && `And ${count(lines.length - LINES_SHOWN)} more.`,
];

function describe({ created, unchanged, updated, skipped, costs }) {
  return outlook(
    [...Object.values(costs).flatMap(harmsOf), ...some(updated.map((what) => `Changes ${what}.`))],
    [
      tally(created) ? `Creates ${tally(created)}.` : "Creates nothing.",
      tally(unchanged) && `Leaves as they are: ${tally(unchanged)}.`,
      ...some(skipped.map(({ entry, reason }) => `Skips ${entry}: ${reason}`)),
    ],
  );
}

async function load({ scope, file }) {
  // What is imported is what was previewed, even if the file changes meanwhile.
  const content = new Blob([await file.arrayBuffer()]);
  ask({
    question: `Import ${file.name}${scope ? ` into ${scope}` : ""}?`,
    verb: "Import",
    preview: async () => describe(await dryRun("POST", target(scope), content)),
    async action() {
      const { created, updated } = await post(target(scope), content);
      return `Imported. Created ${tally(created) || "nothing"}, and changed ${count(updated.length)}.`;
    },
  });
}

function task(title, about, fields, verb, action) {
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(() => action(readFields(event.target)));
  };
  const submit = h("div", null, button(verb, null, { type: "submit", style: "primary" }));
  return card(
    title,
    null,
    h("form", { class: "stack task", onsubmit }, h("p", { class: "muted" }, about), fields, submit),
  );
}

export function definitions({ vhosts }) {
  const scopes = (label, all) => choice(label, "scope", [["", all], ...vhosts.map((name) => [name, `Only ${name}`])]);
  return [
    heading("Export and import", "Definitions are everything but the messages, in RabbitMQ's format."),
    h(
      "div",
      { class: "columns" },
      task(
        "Export",
        "An export of everything has the users' password hashes, so keep it safe.",
        scopes("What to export", "Everything"),
        "Download",
        save,
      ),
      task(
        "Import",
        "An import adds and changes, and never deletes. You see what it would do first.",
        [
          field("File", "file", { type: "file", accept: ".json,application/json", required: true }),
          scopes("Into", "The virtual hosts that the file names"),
        ],
        "Preview",
        load,
      ),
    ),
  ];
}
