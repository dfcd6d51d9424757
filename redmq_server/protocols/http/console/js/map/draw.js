// Draws a graph as SVG. A node also has { name, note, fault, lit }, and an edge { label, short, state, alternate }.

import { svg } from "../dom.js";
import { icon } from "../icons.js";
import { href } from "../place.js";
import { LOOP_WIDTH, NODE_WIDTH, layout } from "./layout.js";

const TONES = { exchange: "blue", channel: "green", broadcast: "violet" };
const BEND = 76;
const TEXT_ROOM = NODE_WIDTH - 46;
const NARROWEST_LETTER = 3;
const canvas = document.createElement("canvas").getContext("2d");

// `font` names a custom property of map.css.
function textWidth(text, font) {
  canvas.font = getComputedStyle(document.documentElement).getPropertyValue(font);
  return Math.ceil(canvas.measureText(text).width);
}

// Names and keys that are alike tend to differ at one end, so the middle goes.
function clip(text, room, font) {
  const letters = [...text];
  const most = Math.min(letters.length, room / NARROWEST_LETTER);
  let shown = text;
  for (let half = Math.floor(most / 2); half > 0 && textWidth(shown, font) > room; half--) {
    shown = [...letters.slice(0, half), "…", ...letters.slice(-half)].join("");
  }
  return shown;
}

const bend = (x, from, to) => `C${x + BEND / 2} ${from} ${x + BEND / 2} ${to} ${x + BEND} ${to}`;

function wire({ from, to, port, lane, backward }, gap) {
  const [start, approach] = [from.x + NODE_WIDTH, to.x - gap];
  const begin = `M${start} ${from.y}`;
  if (backward) {
    const [right, left] = [start + LOOP_WIDTH, to.x - LOOP_WIDTH];
    return `${begin}C${right} ${from.y} ${right} ${lane} ${start} ${lane}H${to.x}C${left} ${lane} ${left} ${port} ${to.x} ${port}`;
  }
  if (lane === undefined) return `${begin}${bend(start, from.y, port)}H${to.x}`;
  return `${begin}${bend(start, from.y, lane)}H${approach}${bend(approach, lane, port)}H${to.x}`;
}

function drawEdge(edge, gap) {
  const { to, port, label } = edge;
  const place = edge.backward ? { x: to.x + NODE_WIDTH, y: edge.lane - 6 } : { x: to.x - 14, y: port - 6 };
  return svg(
    "g",
    { class: ["edge", edge.state, edge.alternate && "alternate"].filter(Boolean).join(" ") },
    svg("title", null, `${edge.from.name} to ${to.name}: ${label}`),
    svg("path", { class: "wire", d: wire(edge, gap) }),
    svg("path", { d: `M${to.x - 7} ${port - 4}l6 4-6 4` }),
    svg("text", { ...place, "text-anchor": "end" }, clip(edge.short ?? label, gap - BEND - 6, "--label-font")),
  );
}

function drawNode({ kind, name, note, fault, lit, x, y, height }) {
  const linked = kind !== "broadcast";
  const noteFont = fault ? "--fault-font" : "--note-font";
  return svg(
    linked ? "a" : "g",
    {
      class: `node ${TONES[kind]}${lit ? " lit" : ""}${fault ? " faulty" : ""}`,
      "data-key": `${kind} ${name}`,
      href: linked && href(kind, { name }),
      "aria-label": `${kind} ${name}`,
    },
    svg("title", null, name),
    svg("rect", { x, y: y - height / 2, width: NODE_WIDTH, height, rx: 9 }),
    icon(kind, { x: x + 12, y: y - 8, width: 16, height: 16 }),
    svg("text", { class: "name", x: x + 38, y: y - 3 }, clip(name || "(nameless)", TEXT_ROOM, "--name-font")),
    svg("text", { class: "note", x: x + 38, y: y + 13 }, clip(fault ?? note, TEXT_ROOM, noteFont)),
  );
}

export function draw(graph, room) {
  const longest = Math.max(0, ...graph.edges.map((edge) => textWidth(edge.short ?? edge.label, "--label-font")));
  const { nodes, edges, gap, width, height } = layout(graph, room - 4, longest + BEND + 6);
  // A wide map shrinks for as long as it stays legible, and then scrolls.
  const scale = Math.max(0.75, Math.min(1, room / (width + 4)));
  const onTop = (edge) => ["missed", "lit"].indexOf(edge.state);
  return svg(
    "svg",
    {
      class: graph.traced ? "map traced" : "map",
      width: (width + 4) * scale,
      height: height * scale,
      viewBox: `-2 -4 ${width + 4} ${height}`,
      role: "group",
      "aria-label": "Exchanges, bindings and channels",
    },
    edges.sort((a, b) => onTop(a) - onTop(b)).map((edge) => drawEdge(edge, gap)),
    nodes.map(drawNode),
  );
}
