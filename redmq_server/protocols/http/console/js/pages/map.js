import { get, inquire, isGeneral, path } from "../api.js";
import { h, show } from "../dom.js";
import { field, nameField, readFields } from "../fields.js";
import { count } from "../format.js";
import { formatChoice, publication, sendMessage } from "../forms/send.js";
import { refresh, settled, watch } from "../live.js";
import { draw } from "../map/draw.js";
import { buildGraph } from "../map/graph.js";
import { steps, verdict } from "../map/steps.js";
import { button, empty, heading, muted, notice } from "../parts.js";
import { here, remember } from "../place.js";
import { searchBox } from "../table.js";

const CANVAS_PADDING = 32;

async function explain(vhost, values) {
  if (!values.address) return {};
  try {
    const [target, message] = publication(vhost, values);
    return { explanation: await inquire(`${target}/explain`, message) };
  } catch (error) {
    if (isGeneral(error)) throw error;
    return { problem: error.message };
  }
}

function showAll() {
  remember({ exchange: null });
  refresh();
}

function extent({ bindings, total }, alone) {
  const { exchange } = here();
  if (alone) return muted("Showing only this path and its near misses.");
  return [
    total > bindings.length && muted(`Showing ${bindings.length} of ${count(total)} bindings. Search to see others.`),
    exchange && [muted("Only the exchange ", h("b", null, exchange)), button("Show all", showAll, { style: "quiet" })],
  ];
}

function loadTopology(vhost) {
  const { search = "", exchange } = here();
  return get(path`map/${vhost}`, { name: search, ...(exchange && { exchange }) });
}

export function map({ vhost, address, headers, body, format }) {
  const [answer, canvas, detail] = [h("div", { role: "status" }), h("div"), h("div")];
  const caption = h("div", { class: "row" });
  const retrace = settled(refresh);
  function oninput() {
    remember(Object.fromEntries(Object.entries(readFields(inputs)).map(([name, text]) => [name, text || null])));
    // The answer is for what was there before.
    show(answer, readFields(inputs).address ? h("div", { class: "verdict" }, notice("plain", "Tracing…")) : null);
    retrace();
  }
  const inputs = h(
    "form",
    { class: "trace", oninput, onsubmit: (event) => event.preventDefault() },
    nameField("Address", "address", { value: address, placeholder: "exchange@key" }),
    field("Headers", "headers", { value: headers, placeholder: '{"format": "pdf"}' }),
    field("Body", "body", { value: body, placeholder: "For plugins that read it" }),
    formatChoice(format),
  );
  function load() {
    const values = readFields(inputs);
    return Promise.all([loadTopology(vhost), explain(vhost, values), JSON.stringify(values)]);
  }
  watch(load, ([topology, { explanation, problem }, asked]) => {
    if (asked !== JSON.stringify(readFields(inputs))) return;
    const graph = buildGraph(topology, explanation);
    const said = problem
      ? notice("red", h("b", null, "The send would fail: "), problem)
      : explanation && verdict(explanation);
    const room = canvas.clientWidth - CANVAS_PADDING;
    const picture = graph.nodes.length > 0 && draw(graph, room);
    const wide = picture && picture.getAttribute("width") > room + 1;
    const nothing = here().search ? "Nothing matches the search." : "There are no bindings to draw yet.";
    show(answer, said && h("div", { class: "verdict" }, said));
    show(canvas, picture ? h("div", { class: "canvas", tabindex: wide && 0 }, picture) : empty(nothing));
    show(caption, extent(topology, graph.alone), wide && muted("Scroll sideways for the rest."));
    show(detail, explanation && steps(explanation));
  });
  return [
    heading(
      "Routing map",
      "Type an address to see where a message would go. It runs the real handlers and sends nothing.",
      button("Send a message", () => sendMessage(vhost, readFields(inputs)), { glyph: "send" }),
    ),
    h("section", { class: "card" }, inputs, answer),
    h("section", { class: "card" }, h("header", null, searchBox("Search the map"), caption), canvas),
    detail,
  ];
}
