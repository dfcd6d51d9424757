import { SignedOut, Unreachable, exchangeName, get, path, post } from "../api.js";
import { field, parseObject } from "../dialog.js";
import { h, show } from "../dom.js";
import { count } from "../format.js";
import { sendMessage, splitAddress } from "../forms/send.js";
import { refresh, settled, watch } from "../live.js";
import { draw } from "../map/draw.js";
import { buildGraph } from "../map/graph.js";
import { steps, verdict } from "../map/steps.js";
import { button, empty, heading, notice } from "../parts.js";
import { here, remember } from "../place.js";
import { searchBox } from "../table.js";

const CANVAS_PADDING = 32;

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

async function explain(vhost, { address, headers, body }) {
  if (!address) return {};
  try {
    const [exchange, key] = splitAddress(address);
    const properties = {
      headers: parseObject(headers, "The headers"),
      content_type: isJson(body) ? "application/json" : "text/plain",
    };
    const message = { routing_key: key, payload: body, properties };
    return { explanation: await post(path`exchanges/${vhost}/${exchangeName(exchange)}/explain`, message) };
  } catch (error) {
    if (error instanceof Unreachable || error instanceof SignedOut) throw error;
    return { problem: error.message };
  }
}

function extent({ bindings, total }, alone) {
  if (alone) return "Showing only this path and its near misses.";
  return total > bindings.length ? `Showing ${bindings.length} of ${count(total)} bindings. Search to see others.` : "";
}

export function map({ vhost, address }) {
  const [answer, canvas, detail] = [h("div", { role: "status" }), h("div"), h("div")];
  const caption = h("span", { class: "muted" });
  const message = () => Object.fromEntries(new FormData(inputs));
  const retrace = settled(() => {
    if (!inputs.isConnected) return;
    remember({ address: message().address || null });
    refresh();
  });
  const inputs = h(
    "form",
    { class: "trace", oninput: retrace, onsubmit: (event) => event.preventDefault() },
    field("Address", "address", { value: address, placeholder: "exchange@key" }),
    field("Headers", "headers", { placeholder: '{"format": "pdf"}' }),
    field("Body", "body", { placeholder: "For plugins that read it" }),
  );
  watch(
    () => Promise.all([get(path`map/${vhost}`, { name: here().search ?? "" }), explain(vhost, message())]),
    ([topology, { explanation, problem }]) => {
      const graph = buildGraph(topology, explanation);
      const said = problem ? notice("amber", problem) : explanation && verdict(explanation);
      const picture =
        graph.nodes.length > 0 && h("div", { class: "canvas" }, draw(graph, canvas.clientWidth - CANVAS_PADDING));
      show(answer, said && h("div", { class: "verdict" }, said));
      show(
        canvas,
        picture || empty(here().search ? "Nothing matches the search." : "There are no bindings to draw yet."),
      );
      show(caption, extent(topology, graph.alone));
      show(detail, explanation && steps(explanation));
    },
  );
  return [
    heading(
      "Routing map",
      "Type an address to see where a message would go. It runs the real handlers and sends nothing.",
      button("Send a message", () => sendMessage(vhost, message()), { glyph: "send" }),
    ),
    h("section", { class: "card" }, inputs, answer),
    h("section", { class: "card" }, h("header", null, searchBox("Search the map", refresh), caption), canvas),
    detail,
  ];
}
