// Every page, by its name in the URL. One with a `parent` shows a single thing, and the others are in the sidebar.
// A page that is `global` needs no virtual host.

import { bindings } from "./pages/bindings.js";
import { brokers } from "./pages/brokers.js";
import { channel } from "./pages/channel.js";
import { channels } from "./pages/channels.js";
import { connection, connections } from "./pages/connections.js";
import { definitions } from "./pages/definitions.js";
import { exchange, exchanges } from "./pages/exchanges.js";
import { handlers } from "./pages/handlers.js";
import { map } from "./pages/map.js";
import { overview } from "./pages/overview.js";
import { policies } from "./pages/policies.js";
import { schedules } from "./pages/schedules.js";
import { users } from "./pages/users.js";
import { vhosts } from "./pages/vhosts.js";

export const PAGES = {
  overview: { draw: overview, label: "Overview", glyph: "overview" },
  map: { draw: map, label: "Routing map", glyph: "map" },
  channels: { draw: channels, label: "Channels", glyph: "channel" },
  channel: { draw: channel, parent: "channels" },
  exchanges: { draw: exchanges, label: "Exchanges", glyph: "exchange" },
  exchange: { draw: exchange, parent: "exchanges" },
  bindings: { draw: bindings, label: "Bindings", glyph: "binding" },
  schedules: { draw: schedules, label: "Schedules", glyph: "schedule" },
  policies: { draw: policies, label: "Policies", glyph: "policy" },
  connections: { draw: connections, label: "Connections", glyph: "connection", global: true },
  connection: { draw: connection, parent: "connections", global: true },
  handlers: { draw: handlers, label: "Handlers", glyph: "handler", global: true },
  brokers: { draw: brokers, label: "Brokers", glyph: "broker", global: true },
  users: { draw: users, label: "Users", glyph: "user", global: true, administrators: true },
  vhosts: { draw: vhosts, label: "Virtual hosts", glyph: "vhost", global: true, administrators: true },
  definitions: { draw: definitions, label: "Export and import", glyph: "file", global: true, administrators: true },
};

export const mayOpen = (page, { administrator }) => administrator || !PAGES[page].administrators;
