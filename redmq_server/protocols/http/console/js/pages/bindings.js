import { path } from "../api.js";
import { h } from "../dom.js";
import { pairs } from "../format.js";
import { createBinding, deleteBinding } from "../forms/binding.js";
import { badge, button, channelLink, code, exchangeLink, heading, rowButton } from "../parts.js";
import { actions, listing } from "../table.js";

function destination({ destination: name, destination_type: type }) {
  if (type === "queue") return channelLink(name);
  return [
    type === "exchange" ? exchangeLink(name) : h("span", null, name),
    badge(type, type === "exchange" ? "blue" : "violet"),
  ];
}

const subject = (binding) =>
  `${binding.destination} from ${binding.source}@${binding.routing_key} ${pairs(binding.arguments)}`.trim();

const COLUMNS = [
  { title: "Exchange", sort: "source", cell: (binding) => exchangeLink(binding.source) },
  { title: "Key", sort: "routing_key", cell: (binding) => code(binding.routing_key) },
  { title: "Arguments", cell: (binding) => code(pairs(binding.arguments)) },
  { title: "Destination", sort: "destination", cell: destination },
  actions((binding) => rowButton("Unbind", subject(binding), () => deleteBinding(binding))),
];

export const bindingColumns = (without) => COLUMNS.filter(({ title }) => title !== without);

export const bindings = ({ vhost }) => [
  heading(
    "Bindings",
    "Each one tells an exchange where to send the messages that match.",
    button("New binding", () => createBinding(vhost), { style: "primary", glyph: "plus" }),
  ),
  listing(path`bindings/${vhost}`, COLUMNS, "There are no bindings yet.", {
    search: "Search bindings",
    query: { implicit: false },
  }),
];
