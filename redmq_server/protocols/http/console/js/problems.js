// The lines at the top of every page that say what is wrong now. Each links to its cause.

import { h } from "./dom.js";
import { sentence } from "./format.js";
import { icon } from "./icons.js";
import { badge } from "./parts.js";
import { href } from "./place.js";

const SHOWN = 3;

const CAUSES = {
  alarm: () => href("brokers"),
  handler: ({ name }) => href("handlers", { search: name }),
  exchange: ({ vhost, name }) => href("exchange", { vhost, name }),
  stuck: ({ vhost, name }) => href("channel", { vhost, name, state: "in_flight" }),
  failed: ({ vhost, name }) => href("channel", { vhost, name }),
  schedule: ({ vhost, name }) => href("schedules", { vhost, search: name }),
};

function line(problem) {
  const { kind, vhost, name, text } = problem;
  const attributes = {
    class: kind === "alarm" ? "red" : "amber",
    href: CAUSES[kind](problem),
    "data-key": JSON.stringify([kind, vhost, name]),
  };
  return h(
    "a",
    attributes,
    icon("warning"),
    h("span", null, sentence(text)),
    vhost && badge(`in ${vhost}`),
    icon("next"),
  );
}

export function problemLines(problems) {
  const rest = problems.slice(SHOWN);
  return [
    problems.slice(0, SHOWN).map(line),
    rest.length > 0 && h("details", null, h("summary", null, `${rest.length} more`), rest.map(line)),
  ];
}
