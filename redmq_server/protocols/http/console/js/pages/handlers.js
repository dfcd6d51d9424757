import { post } from "../api.js";
import { ask } from "../dialog.js";
import { h, show } from "../dom.js";
import { duration, plural } from "../format.js";
import { amount, badge, below, button, card, code, heading, muted, none, when } from "../parts.js";
import { listing, table } from "../table.js";

function version({ version, versions, differs }) {
  if (!differs) return code(version);
  return [
    badge("brokers differ", "amber"),
    Object.entries(versions).map(([node, own]) => below(code(own), ` on ${node}`)),
  ];
}

const lastError = ({ last_error: error, last_error_time: time }) => [code(error), time && below(when(1000 * time))];
const counted = (title, field, tone) => ({ title, sort: field, number: true, cell: (row) => amount(row[field], tone) });

const COLUMNS = [
  {
    title: "Handler",
    sort: "name",
    cell: (row) => [h("b", null, row.name), badge(row.mode, "blue"), below(row.source)],
  },
  { title: "Version", cell: version },
  counted("Calls", "calls"),
  { title: "Mean time", number: true, cell: ({ calls, seconds }) => (calls ? duration(seconds / calls) : none()) },
  counted("Rejected", "rejected", "amber"),
  counted("Errors", "errors", "red"),
  { title: "Last error", cell: lastError },
];

function outcome(report) {
  if (report.error) return [badge("kept the old code", "red"), h("pre", null, report.error)];
  const changes = ["added", "changed", "removed"].filter((kind) => report[kind].length);
  return changes.map((kind) => `${kind} ${report[kind].join(", ")}`).join("; ") || muted("nothing changed");
}

const REPORT_COLUMNS = [
  { title: "Broker", cell: ({ node, host }) => `${node}@${host}` },
  { title: "Outcome", cell: outcome },
];

export function handlers({ administrator }) {
  const reports = h("div", { class: "stack" });
  const tell = ({ brokers }) => show(reports, card("The last reload", null, table(REPORT_COLUMNS, brokers)));
  async function action() {
    try {
      const answer = await post("reload");
      tell(answer);
      return `Reloaded on ${plural(answer.brokers.length, "broker")}.`;
    } catch (error) {
      if (error.answer?.brokers) tell(error.answer);
      throw error;
    }
  }
  const about =
    "Every broker loads its plugin files again. No connection drops, and if they fail to load, the old code goes on.";
  const reload = () => ask({ question: "Reload the plugins?", about, verb: "Reload", action });
  return [
    heading(
      "Handlers",
      "The code that decides where messages go, over all brokers. A cached route is not a call.",
      administrator && button("Reload plugins", reload, { glyph: "replay" }),
    ),
    reports,
    listing("handlers", COLUMNS, "No handlers are loaded.", { search: "Search handlers" }),
  ];
}
