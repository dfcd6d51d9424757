// Joins the topology and an explanation into the graph that is drawn.

import { count, pairs } from "../format.js";

// Past this many lines, a path would be hard to find among the rest, so it is drawn alone.
const CROWDED = 24;

const bindingLabel = (key, parameters) => [key, pairs(parameters)].filter(Boolean).join(" ");

class Graph {
  nodes = new Map();
  edges = new Map();

  constructor(topology) {
    this.handlers = new Map(topology.exchanges.map(({ name, handler }) => [name, handler]));
    this.depths = new Map(topology.channels.map(({ name, messages_ready }) => [name, messages_ready]));
  }

  note(kind, name) {
    if (kind === "exchange") return `${this.handlers.get(name) ?? ""} exchange`.trim();
    return kind === "channel" && this.depths.has(name) ? `${count(this.depths.get(name))} ready` : kind;
  }

  node(kind, name) {
    const id = `${kind} ${name}`;
    if (!this.nodes.has(id)) this.nodes.set(id, { id, kind, name, note: this.note(kind, name) });
    return this.nodes.get(id);
  }

  edge(source, kind, name, label, alternate = false) {
    const [from, to] = [this.node("exchange", source).id, this.node(kind, name).id];
    const id = JSON.stringify([from, to, label, alternate]);
    if (!this.edges.has(id)) this.edges.set(id, { from, to, label, alternate });
    return this.edges.get(id);
  }

  binding(source, { kind, destination, key, arguments: parameters }) {
    return this.edge(source, kind, destination, bindingLabel(key, parameters));
  }

  alternate(source, name) {
    return this.edge(source, "exchange", name, "otherwise", true);
  }

  addTopology({ bindings, exchanges }) {
    for (const binding of bindings) this.binding(binding.exchange, binding);
    for (const { name, alternate } of exchanges) {
      this.node("exchange", name);
      if (alternate !== null) this.alternate(name, alternate);
    }
  }

  addPath({ hops, destinations }) {
    for (const hop of hops) this.handlers.set(hop.exchange, hop.handler);
    for (const hop of hops) {
      this.node("exchange", hop.exchange).lit = true;
      if (hop.via === "alternate") this.alternate(hop.source, hop.exchange).state = "lit";
      if (hop.via === "handler") this.edge(hop.source, "exchange", hop.exchange, hop.key).state = "lit";
      for (const binding of hop.matched) this.binding(hop.exchange, binding).state = "lit";
      for (const { binding } of hop.misses) if (binding) this.binding(hop.exchange, binding).state ??= "missed";
    }
    for (const { kind, name, exchange, named, created } of destinations) {
      Object.assign(this.node(kind, name), { lit: true }, created && { note: "would be created" });
      if (named) this.edge(exchange, kind, name, "by name").state = "lit";
    }
  }
}

export function buildGraph(topology, explanation) {
  const graph = new Graph(topology);
  const alone = Boolean(explanation) && topology.bindings.length > CROWDED;
  if (!alone) graph.addTopology(topology);
  if (explanation) graph.addPath(explanation);
  return { nodes: [...graph.nodes.values()], edges: [...graph.edges.values()], traced: Boolean(explanation), alone };
}
