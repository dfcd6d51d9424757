import { exchangeName, get, path, remove } from "../api.js";
import { costOfDeleting } from "../costs.js";
import { ask, attempt } from "../dialog.js";
import { h, show } from "../dom.js";
import { count, pairs, rate } from "../format.js";
import { createBinding } from "../forms/binding.js";
import { createExchange, editExchange } from "../forms/exchange.js";
import { sendMessage } from "../forms/send.js";
import { watch } from "../live.js";
import { amount, badge, button, card, code, exchangeLink, facts, heading, none, subheading } from "../parts.js";
import { go, href } from "../place.js";
import { listing } from "../table.js";
import { bindingColumns } from "./bindings.js";

const traits = (exchange) => [
  exchange.built_in && badge("built in"),
  exchange.internal && badge("internal", "amber"),
  exchange.type === "x-delayed-message" && badge("delayed", "violet"),
];

const handler = (exchange) => [badge(exchange.handler, "blue"), !exchange.handler_loaded && badge("not loaded", "red")];

function alternate({ alternate: name, alternate_missing: missing }) {
  if (name === null) return none();
  return missing ? [h("span", null, name), badge("missing", "red")] : exchangeLink(name);
}

const COLUMNS = [
  { title: "Exchange", sort: "name", cell: (exchange) => [exchangeLink(exchange.name), traits(exchange)] },
  { title: "Handler", sort: "handler", cell: handler },
  { title: "Alternate", cell: alternate },
  { title: "Bindings", sort: "bindings", number: true, cell: (exchange) => amount(exchange.bindings) },
];

export const exchanges = ({ vhost }) => [
  heading(
    "Exchanges",
    "Each is a named use of a handler, with its own bindings.",
    button("New exchange", () => attempt(() => createExchange(vhost)), { style: "primary", glyph: "plus" }),
  ),
  listing(path`exchanges/${vhost}`, COLUMNS, "There are no exchanges that you may use.", {
    search: "Search exchanges",
    sort: "built_in",
    query: { disable_stats: true },
  }),
];

function details(exchange) {
  const { publish_in: sends, publish_in_details: now } = exchange.message_stats;
  const edit = button("Edit", () => editExchange(exchange), { style: "quiet", "aria-label": "Edit the exchange" });
  return card(
    "Details",
    !exchange.built_in && edit,
    facts(
      ["Handler", handler(exchange)],
      ["Alternate", alternate(exchange)],
      ["Arguments", code(pairs(exchange.arguments))],
      exchange.policy && ["Policy", exchange.policy],
      ["Sends", `${count(sends)}, now ${rate(now.rate)} a second`],
    ),
  );
}

export function exchange({ vhost, name = "" }) {
  const own = path`exchanges/${vhost}/${exchangeName(name)}`;
  const title = name || "(nameless)";
  const top = h("div", { class: "stack" }, subheading("Exchanges", title));
  const destroy = () =>
    ask({
      question: `Delete ${name}?`,
      about: "Sends to it will fail. Channels keep their messages.",
      verb: "Delete",
      preview: costOfDeleting(own),
      action: () => remove(own).then(() => go("exchanges")),
      done: `Deleted ${name}.`,
    });
  const send = () => sendMessage(vhost, { address: `${name || "channel"}@`, exchange: name });
  const tools = (data) => [
    name !== "" && h("a", { class: "button", href: href("map", { exchange: name }) }, "Show on the map"),
    button("Send a message", send, { glyph: "send" }),
    !data.built_in && button("Delete", destroy, { style: "danger" }),
  ];
  watch(
    () => get(own),
    (data) => show(top, subheading("Exchanges", [title, traits(data)], tools(data)), details(data)),
  );
  const add = () => createBinding(vhost, { source: name });
  return [
    top,
    listing(`${own}/bindings/source`, bindingColumns("Exchange"), "It has no bindings.", {
      title: "Sends to",
      search: "Search its bindings",
      tools: button("Add", add, { style: "quiet", "aria-label": "Add a binding" }),
      query: { implicit: false },
    }),
    listing(`${own}/bindings/destination`, bindingColumns("Destination"), "It is bound to no other exchange.", {
      id: "from",
      title: "Receives from",
    }),
  ];
}
