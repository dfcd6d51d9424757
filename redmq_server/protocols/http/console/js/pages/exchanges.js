import { exchangeName, get, path, remove } from "../api.js";
import { ask } from "../dialog.js";
import { h, show } from "../dom.js";
import { pairs } from "../format.js";
import { createBinding } from "../forms/binding.js";
import { createExchange } from "../forms/exchange.js";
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
const alternate = (exchange) => (exchange.alternate === null ? none() : exchangeLink(exchange.alternate));

const COLUMNS = [
  { title: "Exchange", sort: "name", cell: (exchange) => [exchangeLink(exchange.name), traits(exchange)] },
  { title: "Handler", sort: "handler", cell: (exchange) => badge(exchange.handler, "blue") },
  { title: "Alternate", cell: alternate },
  { title: "Bindings", sort: "bindings", number: true, cell: (exchange) => amount(exchange.bindings) },
];

export const exchanges = ({ vhost }) => [
  heading(
    "Exchanges",
    "Each is a named use of a handler, with its own bindings.",
    button("New exchange", () => createExchange(vhost), { style: "primary", glyph: "plus" }),
  ),
  listing(path`exchanges/${vhost}`, COLUMNS, "There are no exchanges that you may use.", {
    search: "Search exchanges",
    sort: "built_in",
  }),
];

export function exchange({ vhost, name = "" }) {
  const own = path`exchanges/${vhost}/${exchangeName(name)}`;
  const about = h("div");
  const address = `${name || "channel"}@`;
  const destroy = () =>
    ask(
      `Delete ${name}?`,
      "Its bindings go with it, and sends to it will fail. Channels keep their messages.",
      "Delete",
      () => remove(own).then(() => go("exchanges")),
      `Deleted ${name}.`,
    );
  const deleter = button("Delete", destroy, { style: "danger", hidden: true });
  watch(
    () => get(own),
    (data) => {
      deleter.hidden = data.built_in;
      const details = facts(
        ["Handler", data.handler],
        ["Alternate", alternate(data)],
        ["Arguments", code(pairs(data.arguments))],
      );
      show(about, card("Details", h("div", null, traits(data)), details));
    },
  );
  const query = { implicit: false };
  return [
    subheading(
      "Exchanges",
      name || "(nameless)",
      h("a", { class: "button", href: href("map", { search: name }) }, "Show on the map"),
      button("Send a message", () => sendMessage(vhost, { address, exchange: name }), { glyph: "send" }),
      deleter,
    ),
    about,
    card(
      "Sends to",
      button("Add", () => createBinding(vhost, { source: name }), { style: "quiet", "aria-label": "Add a binding" }),
      listing(`${own}/bindings/source`, bindingColumns("Exchange"), "It has no bindings.", { query }),
    ),
    card(
      "Receives from",
      null,
      listing(`${own}/bindings/destination`, bindingColumns("Destination"), "It is bound to no other exchange."),
    ),
  ];
}
