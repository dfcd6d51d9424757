// Joins the topology and an explanation into the graph that is drawn.

import { count, pairs } from "../format.js";

// Past this many lines, a path would be hard to find among the rest, so it is drawn alone.
const CROWDED = 24;
const ENDINGS = { REJECTED: "rejects the message", ROUTE: "its handler fails" };

const terms = (parameters) => Object.entries(parameters).map(([name, value]) => pairs({ [name]: value }));

// A label has little room, so it leaves out the arguments that all the bindings of its exchange share.
function shorten(edges) {
  const bindings = edges.filter((edge) => edge.binding);
  for (const siblings of Map.groupBy(bindings, (edge) => edge.from).values()) {
    const all = siblings.map(({ binding }) => terms(binding.arguments));
    siblings.forEach((edge, index) => {
      const own = all[index].filter((term) => !all.every((other) => other.includes(term)));
      if (own.length && own.length < all[index].length) edge.short = `${edge.binding.key} …, ${own.join(", ")}`.trim();
    });
  }
  return edges;
}

class Graph {
  nodes = new Map();
  edges = new Map();

  constructor(topology) {
    this.handlers = new Map(topology.exchanges.map(({ name, handler }) => [name, handler]));
    this.faults = new Map();
    for (const { name, handler_loaded: loaded, alternate, alternate_missing: missing } of topology.exchanges) {
      if (!loaded) this.faults.set(name, "handler not loaded");
      if (missing) this.faults.set(alternate, "does not exist");
    }
    this.depths = new Map(topology.channels.map(({ name, messages_ready }) => [name, messages_ready]));
  }

  note(kind, name) {
    if (kind === "exchange") return `${this.handlers.get(name) ?? ""} exchange`.trim();
    return kind === "channel" && this.depths.has(name) ? `${count(this.depths.get(name))} ready` : kind;
  }

  node(kind, name) {
    const id = `${kind} ${name}`;
    const fault = kind === "exchange" ? this.faults.get(name) : undefined;
    if (!this.nodes.has(id)) this.nodes.set(id, { id, kind, name, fault, note: this.note(kind, name) });
    return this.nodes.get(id);
  }

  edge(source, kind, name, label, alternate = false) {
    const [from, to] = [this.node("exchange", source).id, this.node(kind, name).id];
    const id = JSON.stringify([from, to, label, alternate]);
    if (!this.edges.has(id)) this.edges.set(id, { from, to, label, alternate });
    return this.edges.get(id);
  }

  binding(source, binding) {
    const label = [binding.key, pairs(binding.arguments)].filter(Boolean).join(" ");
    return Object.assign(this.edge(source, binding.kind, binding.destination, label), { binding });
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

  addPath({ hops, destinations, code }) {
    for (const hop of hops) this.handlers.set(hop.exchange, hop.handler);
    for (const hop of hops) {
      this.node("exchange", hop.exchange).lit = true;
      if (hop.via === "alternate") this.alternate(hop.source, hop.exchange).state = "lit";
      if (hop.via === "handler") this.edge(hop.source, "exchange", hop.exchange, hop.key).state = "lit";
      for (const binding of hop.matched) this.binding(hop.exchange, binding).state = "lit";
      for (const { binding } of hop.misses) if (binding) this.binding(hop.exchange, binding).state ??= "missed";
    }
    // A handler that refuses or fails ends the path.
    if (Object.hasOwn(ENDINGS, code) && hops.length)
      this.node("exchange", hops.at(-1).exchange).fault ??= ENDINGS[code];
    for (const { kind, name, exchange, named, created, message } of destinations) {
      const note = message ? "gets a changed copy" : created && "would be created";
      Object.assign(this.node(kind, name), { lit: true }, note && { note });
      if (named) this.edge(exchange, kind, name, "by name").state = "lit";
    }
  }
}

export function buildGraph(topology, explanation) {
  const graph = new Graph(topology);
  const alone = Boolean(explanation) && topology.bindings.length > CROWDED;
  if (!alone) graph.addTopology(topology);
  if (explanation) graph.addPath(explanation);
  const [nodes, edges] = [[...graph.nodes.values()], shorten([...graph.edges.values()])];
  return { nodes, edges, traced: Boolean(explanation), alone };
}
