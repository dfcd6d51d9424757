// Replaying dead letters, and a stream's history.

import { get, post } from "../api.js";
import { outlook } from "../costs.js";
import { ask, form } from "../dialog.js";
import { checkbox, field, nameField } from "../fields.js";
import { count, plural } from "../format.js";

// With no `ids`, all of them.
export async function replay(target, ids) {
  const { replayed, failed, error } = await post(`${target}/replay`, { ids });
  const done = `Replayed ${plural(replayed, "message")}.`;
  if (failed) throw new Error(`${done} ${plural(failed, "message")} stayed: ${error}`);
  if (!replayed) throw new Error(`Nothing was replayed: ${ids ? "that message has" : "the messages have"} gone.`);
  return done;
}

export function replayAll(target, name) {
  async function preview() {
    const { messages_ready: ready } = await get(target, { columns: "messages_ready" });
    return outlook([], [`It holds ${plural(ready, "message")} now.`]);
  }
  ask({
    question: `Replay everything in ${name}?`,
    about: "Dead letters go back to the channel that they died in. Other messages are routed again.",
    verb: "Replay",
    preview,
    action: () => replay(target),
  });
}

export function replayStream(target, name) {
  const fields = [
    nameField("To address", "to", {
      required: true,
      class: "mono",
      hint: 'One that ends in "@" keeps each message\'s key.',
    }),
    field("From", "start", { value: "first", hint: '"first", an offset, or a date such as 2027-01-31T09:00:00Z' }),
    checkbox("Start afresh", "again", false, "Otherwise it goes on from where the last replay to that address ended."),
  ];
  form(`Replay ${name}`, "Replay", fields, async ({ to, start, again }) => {
    const result = await post(`${target}/replay`, { to, start: start.trim(), again: Boolean(again) });
    const { replayed, unrouted, missed, failed, error, first_offset: first } = result;
    const done = `Replayed ${plural(replayed, "message")}, from offset ${first}.`;
    const troubles = [
      unrouted && `${count(unrouted)} had no destination.`,
      missed && `${count(missed)} had been removed.`,
      failed && `${count(failed)} were refused: ${error}`,
    ].filter(Boolean);
    if (troubles.length) throw new Error([done, ...troubles].join(" "));
    return done;
  });
}
