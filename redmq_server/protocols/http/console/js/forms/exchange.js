import { NEW, exchangeName, get, patch, path, put } from "../api.js";
import { outlook } from "../costs.js";
import { form } from "../dialog.js";
import { area, checkbox, choice, nameField } from "../fields.js";
import { parseObject, stringify } from "../json.js";

const ALTERNATE = "alternate-exchange";

const settings = (alternate, parameters) => [
  nameField("Alternate exchange", "alternate", {
    value: alternate,
    hint: "Gets the messages that this exchange cannot route.",
  }),
  area("Arguments", "arguments", { value: parameters, hint: "A JSON object, for the handler to read." }),
];

const checkAlternate =
  (vhost) =>
  async ({ alternate }) => {
    const look = () => get(path`exchanges/${vhost}/${alternate}`, { columns: "name" });
    const error = alternate && (await look().then(null, (error) => error));
    const missing = error?.status === 404;
    return outlook([
      missing && `There is no exchange ${alternate} that you can see. A missing alternate gets nothing.`,
    ]);
  };

export async function createExchange(vhost) {
  const handlers = (await get("handlers", { columns: "name", sort: "name" })).map(({ name }) => name);
  const fields = [
    nameField("Name", "name", { required: true }),
    choice("Handler", "type", handlers, { value: "topic" }),
    settings(),
    checkbox("Internal: only other exchanges may send to it", "internal"),
  ];
  async function create({ name, type, alternate, internal, arguments: text }) {
    const parameters = { ...parseObject(text, "Arguments"), ...(alternate && { [ALTERNATE]: alternate }) };
    const body = { type, durable: true, internal: Boolean(internal), arguments: parameters, redmq: { native: true } };
    await put(path`exchanges/${vhost}/${name}`, body, NEW);
    return `The exchange ${name} is ready.`;
  }
  form("New exchange", "Create", fields, create, { preview: checkAlternate(vhost) });
}

export function editExchange({ vhost, name, alternate, arguments: { [ALTERNATE]: _, ...parameters }, etag }) {
  const text = Object.keys(parameters).length ? stringify(parameters) : "";
  async function save(values) {
    const changes = {
      ...(values.alternate !== (alternate ?? "") && { alternate: values.alternate || null }),
      ...(values.arguments !== text && { arguments: parseObject(values.arguments, "Arguments") }),
    };
    await patch(path`exchanges/${vhost}/${exchangeName(name)}`, changes, etag);
    return `The exchange ${name} is saved.`;
  }
  form(`Edit ${name}`, "Save", settings(alternate, text), save, { preview: checkAlternate(vhost) });
}
