import { svg } from "./dom.js";

const circle = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  overview: "M3 13h4l3-8 4 14 3-6h4",
  channel: "M3 6h18v12H3zM9 6v12M15 6v12",
  exchange: "M12 2.5 21.5 12 12 21.5 2.5 12z" + circle(12, 12, 1.5),
  broadcast: circle(12, 12, 1.5) + "M8 8a6 6 0 0 0 0 8M16 8a6 6 0 0 1 0 8M5 5a10 10 0 0 0 0 14M19 5a10 10 0 0 1 0 14",
  binding: circle(5, 12, 2.5) + "M8 12h13M17 8l4 4-4 4",
  map: circle(5, 12, 2.5) + circle(19, 5, 2.5) + circle(19, 19, 2.5) + "M8 12c5 0 3-7 8-7M8 12c5 0 3 7 8 7",
  connection: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4",
  handler: "M8 7l-5 5 5 5M16 7l5 5-5 5M13 5l-2 14",
  policy: "M4 7h9M19 7h1M4 17h1M11 17h9" + circle(16, 7, 2.5) + circle(8, 17, 2.5),
  user: circle(12, 8, 4) + "M4 21a8 6 0 0 1 16 0",
  schedule: circle(12, 12, 9) + "M12 7v5l3 2",
  broker: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.01M8 16.5h.01",
  vhost: "M12 3 3 8l9 5 9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5",
  file: "M6 3h8l4 4v14H6zM14 3v4h4M9 12h6M9 16h6",
  key: circle(8, 15, 4) + "M11 12l9-9M16 7l3 3",
  warning: "M12 3 2 20h20zM12 10v4M12 17h.01",
  menu: "M4 6h16M4 12h16M4 18h16",
  search: circle(11, 11, 7) + "M16 16l5 5",
  plus: "M12 5v14M5 12h14",
  send: "M21 3 3 10l8 3 3 8zM11 13l4-4",
  replay: "M4 4v5h5M4 9a8.5 8.5 0 1 1 0 6",
  theme: circle(12, 12, 9) + "M12 3v18M12 8h7M12 12h9M12 16h7",
  leave: "M10 4H5v16h5M10 12h11M17 8l4 4-4 4",
  next: "M9 6l6 6-6 6",
  previous: "M15 6l-6 6 6 6",
};

export const icon = (name, attributes) =>
  svg(
    "svg",
    { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true", ...attributes },
    svg("path", { d: PATHS[name] }),
  );
