import { get, path, put } from "../api.js";
import { checkbox, choice, field, form } from "../dialog.js";
import { toast } from "../parts.js";

export async function createExchange(vhost) {
  const handlers = await get("handlers", { columns: "name", sort: "name" }).catch((error) =>
    toast(error.message, "red"),
  );
  if (!handlers) return;
  const fields = [
    field("Name", "name", { required: true }),
    choice(
      "Handler",
      "type",
      handlers.map(({ name }) => name),
      { value: "topic" },
    ),
    field("Alternate exchange", "alternate", { hint: "Gets the messages that this exchange cannot route." }),
    checkbox("Internal: only other exchanges may send to it", "internal"),
  ];
  form("New exchange", "Create", fields, async ({ name, type, alternate, internal }) => {
    const parameters = alternate ? { "alternate-exchange": alternate } : {};
    const body = { type, internal: Boolean(internal), arguments: parameters, redmq: { native: true } };
    await put(path`exchanges/${vhost}/${name}`, body, { onlyNew: true });
    return `The exchange ${name} is ready.`;
  });
}
