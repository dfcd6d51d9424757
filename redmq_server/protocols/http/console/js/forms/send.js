// Sending a message. The routing map explains the very request that this form sends.

import { exchangeName, path, post } from "../api.js";
import { form } from "../dialog.js";
import { area, choice, field, nameField, readNumber, sideBySide } from "../fields.js";
import { parseObject } from "../json.js";

const FORMATS = [
  ["", "Detect"],
  ["text/plain", "Text"],
  ["application/json", "JSON"],
];

export const formatChoice = (value) => choice("Format", "format", FORMATS, { value });

// `known` is the exchange that the form was opened for, whose name may itself hold an "@".
function splitAddress(address, known) {
  if (known !== undefined && address.startsWith(`${known}@`)) return [known, address.slice(known.length + 1)];
  const at = address.indexOf("@");
  if (at === 0) throw new Error('The address has no exchange before its "@".');
  return at < 0 ? ["channel", address] : [address.slice(0, at), address.slice(at + 1)];
}

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

export function contentType(body, format) {
  if (format === "application/json" && !isJson(body)) throw new Error('"Body" is not JSON, which "Format" says it is.');
  return format || (/^\s*[[{]/.test(body) && isJson(body) ? "application/json" : "text/plain");
}

// The exchange's path, and the body of a `publish` or an `explain` under it.
export function publication(vhost, { address, body, format, headers, priority = "", group, delay = "" }, known) {
  const [exchange, key] = splitAddress(address, known);
  const properties = {
    content_type: contentType(body, format),
    headers: parseObject(headers, "Headers"),
    priority: readNumber(priority, "Priority"),
  };
  const later = readNumber(delay, "Delay");
  const message = { routing_key: key, payload: body, properties, group: group || undefined, delay: later };
  return [path`exchanges/${vhost}/${exchangeName(exchange)}`, message];
}

export function sendMessage(vhost, { address, exchange, headers, body, format } = {}) {
  const fields = [
    nameField("Address", "address", { required: true, value: address, placeholder: "exchange@key", class: "mono" }),
    area("Body", "body", { rows: 5, value: body }),
    area("Headers", "headers", { value: headers, hint: "A JSON object." }),
    sideBySide(
      formatChoice(format),
      field("Priority", "priority", { inputmode: "numeric", placeholder: "0 to 255" }),
      nameField("Group", "group"),
      field("Delay", "delay", { inputmode: "decimal", placeholder: "Seconds" }),
    ),
  ];
  form("Send a message", "Send", fields, async (values) => {
    const [target, message] = publication(vhost, values, exchange);
    // A browser repeats a request, unasked, if its connection closes before any of the answer has come.
    const dedupe = `console-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;
    const { routed, reason } = await post(`${target}/publish`, { ...message, dedupe });
    if (!routed) throw new Error(`Not sent: ${reason}`);
    return `Sent to ${values.address}.`;
  });
}
