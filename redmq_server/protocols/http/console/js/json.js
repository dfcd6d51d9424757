// JSON whose numbers pass through exactly. JavaScript's own would round 1234567890123456789, and turn 1.0 into 1.

// What is under these keys of an answer was written by users, and only ever shown or sent back.
const VERBATIM = ["arguments", "headers", "properties", "client_properties", "definition", "body"];

export const isSupported = () => "rawJSON" in JSON;

// A number that would not print as it was written stays raw text.
export const parse = (text) =>
  JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );

export const stringify = (value, indent) =>
  JSON.stringify(value, (_, each) => (typeof each === "bigint" ? JSON.rawJSON(String(each)) : each), indent);

// A whole number past 2**53 becomes a BigInt.
export const toNumber = (text) =>
  /^-?\d+$/.test(text) && !Number.isSafeInteger(Number(text)) ? BigInt(text) : Number(text);

function withFigures(value) {
  if (JSON.isRawJSON(value)) return toNumber(value.rawJSON);
  if (Array.isArray(value)) return value.map(withFigures);
  if (value === null || typeof value !== "object") return value;
  const entries = Object.entries(value).map(([key, each]) => [key, VERBATIM.includes(key) ? each : withFigures(each)]);
  return Object.fromEntries(entries);
}

// The broker's own figures are numbers to reckon with.
export const parseAnswer = (text) => (text ? withFigures(parse(text)) : null);

export function parseObject(text, label) {
  try {
    const value = parse(text.trim() || "{}");
    if (Object.getPrototypeOf(value) === Object.prototype) return value;
  } catch {
    // The message below says more than the parser's.
  }
  throw new Error(`"${label}" must be a JSON object, such as {"format": "pdf"}.`);
}
