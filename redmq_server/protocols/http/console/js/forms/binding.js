import { NEW, exchangeName, path, post, remove } from "../api.js";
import { costOfDeleting } from "../costs.js";
import { ask, form } from "../dialog.js";
import { area, choice, nameField, sideBySide } from "../fields.js";
import { pairs } from "../format.js";
import { parseObject } from "../json.js";
import { code, facts } from "../parts.js";

const KINDS = { queue: "Channel", exchange: "Exchange", broadcast: "Broadcast" };

const between = ({ vhost, source, destination_type, destination }) =>
  path`bindings/${vhost}/e/${exchangeName(source)}/${destination_type[0]}/${destination}`;

export function createBinding(vhost, { source, destination } = {}) {
  const fields = [
    sideBySide(
      nameField("From exchange", "source", { required: true, value: source, placeholder: "topic" }),
      nameField("Key", "routing_key", { placeholder: "orders.*.created" }),
      choice("To", "destination_type", Object.entries(KINDS)),
      nameField("Named", "destination", { required: true, value: destination }),
    ),
    area("Arguments", "arguments", { hint: 'A JSON object, such as {"x-match": "any", "format": "pdf"}.' }),
  ];
  form("New binding", "Bind", fields, async (values) => {
    const body = { routing_key: values.routing_key, arguments: parseObject(values.arguments, "Arguments") };
    await post(between({ vhost, ...values }), body, NEW);
    return `Bound ${values.destination} to ${values.source}.`;
  });
}

export function deleteBinding(binding) {
  const target = between(binding) + path`/${binding.properties_key}`;
  ask({
    question: "Remove this binding?",
    about: facts(
      ["From exchange", binding.source],
      ["Key", code(binding.routing_key)],
      ["Arguments", code(pairs(binding.arguments))],
      [`To ${KINDS[binding.destination_type].toLowerCase()}`, binding.destination],
    ),
    verb: "Unbind",
    preview: costOfDeleting(target),
    action: () => remove(target),
    done: "The binding is removed.",
  });
}
