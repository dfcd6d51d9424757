import { get, path, remove } from "../api.js";
import { ask } from "../dialog.js";
import { h, show } from "../dom.js";
import { count, plural } from "../format.js";
import { createBinding } from "../forms/binding.js";
import { OPTIONS, editOptions } from "../forms/channel.js";
import { sendMessage } from "../forms/send.js";
import { watch } from "../live.js";
import { amount, badge, button, card, code, facts, figures, subheading } from "../parts.js";
import { go } from "../place.js";
import { listing, table } from "../table.js";
import { bindingColumns } from "./bindings.js";
import { dead, oldest } from "./channels.js";
import { browser } from "./messages.js";

const READERS_SHOWN = 20;
const READER_COLUMNS = [
  { title: "Connection", cell: (reader) => code(reader.channel_details.connection_name) },
  { title: "User", cell: (reader) => reader.channel_details.user },
  { title: "Holds", number: true, cell: (reader) => amount(reader.messages_unacknowledged) },
];

function optionsCard(channel) {
  const line = ([name, { label, show }]) => [
    label,
    [
      h("span", null, show(channel.effective_options[name], channel.name)),
      name in channel.options && badge("set", "blue"),
    ],
  ];
  return card(
    "Options",
    button("Edit", () => editOptions(channel), { style: "quiet", "aria-label": "Edit options" }),
    facts(channel.policy && ["Policy", channel.policy], ...Object.entries(OPTIONS).map(line)),
  );
}

function readersCard({ consumer_details: readers }) {
  const more = readers.length > READERS_SHOWN && badge(`${READERS_SHOWN} of ${count(readers.length)}`);
  return card("Readers", more, table(READER_COLUMNS, readers.slice(0, READERS_SHOWN), "No one is reading."));
}

export function channel({ vhost, name }) {
  const own = path`queues/${vhost}/${name}`;
  const [summary, options, readers] = [h("div"), h("div"), h("div")];
  const messages = browser(own, name);
  let latest = { messages: 0, messages_unacknowledged: 0 };
  watch(
    () => get(own),
    (data) => {
      latest = data;
      show(
        summary,
        figures(
          ["Ready", count(data.messages_ready)],
          ["In flight", count(data.messages_unacknowledged)],
          ["Delayed", count(data.messages_delayed)],
          ["Dead letters", dead(data)],
          ["Oldest", oldest(data)],
          ["Readers", count(data.consumers)],
        ),
      );
      show(options, optionsCard(data));
      show(readers, readersCard(data));
      messages.onDepth(data.messages_ready + data.messages_delayed);
    },
  );
  const purge = () =>
    ask(
      `Purge ${name}?`,
      `Its waiting messages, now ${count(latest.messages - latest.messages_unacknowledged)}, will be dropped for good.`,
      "Purge",
      () => remove(`${own}/contents`).then(messages.reload),
      `Purged ${name}.`,
    );
  const destroy = () =>
    ask(
      `Delete ${name}?`,
      `The channel, its bindings and its ${plural(latest.messages, "message")} will be gone for good.`,
      "Delete",
      () => remove(own).then(() => go("channels")),
      `Deleted ${name}.`,
    );
  const bindings = card(
    "Bindings",
    button("Add", () => createBinding(vhost, { destination: name }), { style: "quiet", "aria-label": "Add a binding" }),
    listing(`${own}/bindings`, bindingColumns("Destination"), "No bindings. Messages reach it by name only.", {
      size: 10,
      query: { implicit: false },
    }),
  );
  return [
    subheading(
      "Channels",
      name,
      button("Send a message", () => sendMessage(vhost, { address: `channel@${name}` }), { glyph: "send" }),
      button("Purge", purge, { style: "danger" }),
      button("Delete", destroy, { style: "danger" }),
    ),
    summary,
    messages.element,
    h("div", { class: "columns" }, options, h("div", { class: "stack" }, bindings, readers)),
  ];
}
