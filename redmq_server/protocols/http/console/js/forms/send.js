import { exchangeName, path, post } from "../api.js";
import { area, choice, field, form, parseObject, sideBySide } from "../dialog.js";

const FORMATS = [
  ["text/plain", "Text"],
  ["application/json", "JSON"],
];

// `known` is the exchange that the form was opened for, whose name may itself hold an "@".
export function splitAddress(address, known) {
  if (known !== undefined && address.startsWith(`${known}@`)) return [known, address.slice(known.length + 1)];
  const at = address.indexOf("@");
  if (at === 0) throw new Error('The address has no exchange before its "@".');
  return at < 0 ? ["channel", address] : [address.slice(0, at), address.slice(at + 1)];
}

function checkJson(text) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`The body is not JSON: ${error.message}`);
  }
}

export function sendMessage(vhost, { address, exchange, headers, body } = {}) {
  const fields = [
    field("Address", "address", { required: true, value: address, placeholder: "exchange@key", class: "mono" }),
    area("Body", "body", { rows: 5, value: body }),
    sideBySide(
      choice("Format", "format", FORMATS),
      field("Priority", "priority", { type: "number", min: 0, max: 255 }),
    ),
    area("Headers", "headers", { value: headers, hint: "A JSON object." }),
  ];
  form("Send a message", "Send", fields, async (values) => {
    const [name, key] = splitAddress(values.address, exchange);
    if (values.format === "application/json") checkJson(values.body);
    const properties = { content_type: values.format, headers: parseObject(values.headers, "The headers") };
    if (values.priority) properties.priority = Number(values.priority);
    const message = { routing_key: key, payload: values.body, payload_encoding: "string", properties };
    const { routed, reason } = await post(path`exchanges/${vhost}/${exchangeName(name)}/publish`, message);
    if (!routed) throw new Error(`Not sent: ${reason}`);
    return `Sent to ${values.address}.`;
  });
}
