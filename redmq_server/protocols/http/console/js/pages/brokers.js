import { age, bytes, sentence } from "../format.js";
import { amount, badge, below, heading, none } from "../parts.js";
import { listing } from "../table.js";

const size = (title, field) => ({
  title,
  number: true,
  cell: (node) => (node[field] === null ? none() : bytes(Math.max(0, node[field]))),
});

function state({ alarm_causes: causes }) {
  const alarms = Object.entries(causes).map(([name, cause]) => [
    badge(name.replace("_", " "), "red"),
    below(sentence(cause)),
  ]);
  return alarms.length ? alarms : badge("healthy", "green");
}

export const BROKER_COLUMNS = [
  {
    title: "Broker",
    sort: "name",
    cell: (node) => [node.name, below(`RedMQ ${node.version}, process ${node.os_pid}`)],
  },
  { title: "State", cell: state },
  { title: "Sockets", number: true, cell: (node) => amount(node.sockets_used) },
  size("Own memory", "broker_memory"),
  size("Room in Redis", "redis_headroom"),
  size("Room on disk", "disk_headroom"),
  { title: "Up for", number: true, cell: (node) => age(node.uptime / 1000) },
];

export const brokers = () => [
  heading("Brokers", "Each serves every channel. Sends are refused when Redis or its disk has no room left."),
  listing("nodes", BROKER_COLUMNS, "No broker has answered.", { search: "Search brokers" }),
];
