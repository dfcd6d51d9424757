// Places a graph from left to right. Each exchange owns a band of rows, so no line runs through a node.
// A node is { id, kind } and an edge is { from, to }, by id.

export const NODE_WIDTH = 184;
export const LOOP_WIDTH = 40;
const NODE_HEIGHT = 46;
const PORT_HEIGHT = 22;
const ROW_GAP = 12;
const LANE_HEIGHT = 14;

function link(graph) {
  const nodes = new Map(graph.nodes.map((node) => [node.id, { ...node, column: 0, inward: [], outward: [] }]));
  const edges = graph.edges.map((edge) => ({ ...edge, from: nodes.get(edge.from), to: nodes.get(edge.to) }));
  for (const edge of edges) {
    edge.from.outward.push(edge);
    edge.to.inward.push(edge);
  }
  // Those that nothing feeds come first. The rest start a walk only if they are in a loop.
  const fed = (node) => Math.min(1, node.inward.length);
  return { nodes: [...nodes.values()].sort((a, b) => fed(a) - fed(b)), edges };
}

// An exchange stands one column past the furthest that feeds it, and all destinations share the last column.
function assignColumns(nodes) {
  const [order, seen, open] = [[], new Set(), new Set()];
  function visit(node) {
    if (seen.has(node)) return;
    seen.add(node);
    open.add(node);
    for (const edge of node.outward) {
      edge.backward = open.has(edge.to);
      visit(edge.to);
    }
    open.delete(node);
    order.unshift(node);
  }
  nodes.forEach(visit);
  for (const node of order) {
    for (const { to, backward } of node.outward) if (!backward) to.column = Math.max(to.column, node.column + 1);
  }
  const last = Math.max(1, ...nodes.map((node) => node.column));
  for (const node of nodes) if (node.kind !== "exchange") node.column = last;
  return last;
}

function assignRows(nodes) {
  let cursor = 0;
  function place(node) {
    const start = cursor;
    node.height = Math.max(NODE_HEIGHT, node.inward.length * PORT_HEIGHT + 10);
    for (const edge of node.outward) {
      if (edge.to.height === undefined) {
        edge.placed = true;
        place(edge.to);
      } else if (
        edge.to.column !== node.column + 1 &&
        !node.outward.some((other) => other.placed && other.to === edge.to)
      ) {
        // It leads out of the band and across other columns, so it needs a clear row to do that in.
        edge.lane = edge.backward ? Math.max(cursor, start + node.height) + 2 * PORT_HEIGHT : cursor;
        cursor = edge.lane + LANE_HEIGHT;
      }
    }
    cursor = Math.max(cursor, start + node.height + ROW_GAP);
    node.y = (start + cursor - ROW_GAP) / 2;
  }
  for (const node of nodes) if (node.height === undefined) place(node);
  return cursor;
}

// `wanted` is the gap between columns in which every label would fit.
export function layout(graph, room, wanted) {
  const { nodes, edges } = link(graph);
  const last = assignColumns(nodes);
  const height = assignRows(nodes);
  const margin = edges.some((edge) => edge.backward) ? LOOP_WIDTH : 0;
  const fixed = 2 * margin + (last + 1) * NODE_WIDTH;
  const gap = Math.max(200, Math.min(480, wanted), Math.min(400, (room - fixed) / last));
  for (const node of nodes) {
    node.x = margin + node.column * (NODE_WIDTH + gap);
    node.inward.sort((a, b) => (a.lane ?? a.from.y) - (b.lane ?? b.from.y));
    node.inward.forEach((edge, index) => (edge.port = node.y + (index - (node.inward.length - 1) / 2) * PORT_HEIGHT));
  }
  return { nodes, edges, gap, height, width: fixed + last * gap };
}
