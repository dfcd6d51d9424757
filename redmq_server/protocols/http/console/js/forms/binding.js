import { exchangeName, path, post, remove } from "../api.js";
import { area, ask, choice, field, form, parseObject, sideBySide } from "../dialog.js";

const KINDS = [
  ["queue", "Channel"],
  ["exchange", "Exchange"],
  ["broadcast", "Broadcast"],
];

const between = ({ vhost, source, destination_type, destination }) =>
  path`bindings/${vhost}/e/${exchangeName(source)}/${destination_type[0]}/${destination}`;

export function createBinding(vhost, { source, destination } = {}) {
  const fields = [
    sideBySide(
      field("From exchange", "source", { required: true, value: source, placeholder: "topic" }),
      field("Key", "routing_key", { placeholder: "orders.*.created" }),
      choice("To", "destination_type", KINDS),
      field("Named", "destination", { required: true, value: destination }),
    ),
    area("Arguments", "arguments", { hint: 'A JSON object, such as {"x-match": "any", "format": "pdf"}.' }),
  ];
  form("New binding", "Bind", fields, async (values) => {
    const body = { routing_key: values.routing_key, arguments: parseObject(values.arguments, "The arguments") };
    await post(between({ vhost, ...values }), body);
    return `Bound ${values.destination} to ${values.source}.`;
  });
}

export function deleteBinding(binding) {
  ask(
    "Remove this binding?",
    `${binding.destination} will no longer get what matches ${binding.source}@${binding.routing_key}.`,
    "Unbind",
    async () => remove(between(binding) + path`/${binding.properties_key}`),
    "The binding is removed.",
  );
}
