import { h } from "../dom.js";
import { duration } from "../format.js";
import { amount, badge, code, heading, none } from "../parts.js";
import { listing } from "../table.js";

const COLUMNS = [
  { title: "Handler", sort: "name", cell: (handler) => h("b", null, handler.name) },
  { title: "Source", sort: "source", cell: (handler) => h("span", { class: "muted" }, handler.source ?? none()) },
  { title: "Runs", sort: "mode", cell: (handler) => badge(handler.mode, "blue") },
  { title: "Calls", sort: "calls", number: true, cell: (handler) => amount(handler.calls) },
  { title: "Mean time", number: true, cell: ({ calls, seconds }) => (calls ? duration(seconds / calls) : none()) },
  { title: "Errors", sort: "errors", number: true, cell: (handler) => amount(handler.errors, "red") },
  { title: "Last error", cell: (handler) => code(handler.last_error) },
];

export const handlers = () => [
  heading("Handlers", "The code that decides where messages go, over all brokers. A cached route is not a call."),
  listing("handlers", COLUMNS, "No handlers are loaded.", { search: "Search handlers" }),
];
