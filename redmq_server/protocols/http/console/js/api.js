// Calls to the HTTP API. The login lasts as long as the tab, and the browser never attaches it by itself,
// so another site cannot borrow it.

import { sentence } from "./format.js";
import { parseAnswer, stringify } from "./json.js";

const TIMEOUT_MS = 15_000;
const UNKNOWN = "It is not known whether this was done. Check before you try again.";

export class Unreachable extends Error {}
export class SignedOut extends Error {}
export class Refused extends Error {
  constructor(message, status, answer) {
    super(message);
    Object.assign(this, { status, answer });
  }
}

// These concern the whole console, and not the one request that met them.
export const isGeneral = (error) => error instanceof Unreachable || error instanceof SignedOut;

const storedLogin = () => sessionStorage.getItem("login");
const encodeLogin = (name, password) => btoa(String.fromCharCode(...new TextEncoder().encode(`${name}:${password}`)));
let changingLogin = Promise.resolve();

export const isSignedIn = () => storedLogin() !== null;
export const forgetLogin = () => sessionStorage.removeItem("login");

// Only a login that the broker has accepted is kept, so a slow refusal cannot undo a later success.
export async function signIn(name, password) {
  const login = encodeLogin(name, password);
  await request("GET", "whoami", { login });
  sessionStorage.setItem("login", login);
}

// `change` gives the signed-in user this password. Requests that it overtakes are made again with the new one.
export function withNewPassword(name, password, change) {
  const changed = change().then((answer) => {
    sessionStorage.setItem("login", encodeLogin(name, password));
    return answer;
  });
  changingLogin = changed.catch(() => {});
  return changed;
}

// A template tag: path`queues/${vhost}/${name}` escapes each name.
export function path(parts, ...names) {
  // Browsers resolve these as folders however they are escaped, and the request would reach something else.
  if (names.some((name) => name === "." || name === "..")) {
    throw new Error('A browser cannot address the names "." and "..". Use the command line.');
  }
  return String.raw(parts, ...names.map(encodeURIComponent));
}

export const withQuery = (target, query) =>
  query ? `${target}${target.includes("?") ? "&" : "?"}${new URLSearchParams(query)}` : target;

// The API's name for the nameless exchange.
export const exchangeName = (name) => name || "amq.default";

function failure(response, text, changes) {
  const { status, headers } = response;
  if (headers.get("Content-Type") !== "application/json") {
    if (status < 500) return new Refused(`A proxy refused the request with status ${status}.`, status);
    return new Unreachable(
      changes ? `A proxy answered ${status}. ${UNKNOWN}` : `The broker is unreachable: a proxy answered ${status}.`,
    );
  }
  const answer = parseAnswer(text);
  const reason = sentence(answer.reason);
  if (headers.has("WWW-Authenticate")) return new SignedOut(reason);
  if (answer.error === "unavailable") return new Unreachable(changes ? `${reason} ${UNKNOWN}` : reason);
  return status === 503 ? new Unreachable(reason) : new Refused(reason, status, answer);
}

async function request(method, target, { body, headers, login, changes = false, patient = changes }) {
  let response, text;
  try {
    response = await fetch(`api/${target}`, {
      method,
      body: body instanceof Blob ? body : body && stringify(body),
      headers: {
        Authorization: `Basic ${login}`,
        "Content-Type": "application/json",
        "X-Requested-With": "console",
        ...headers,
      },
      // A change, such as a long replay, takes as long as it takes.
      signal: patient ? null : AbortSignal.timeout(TIMEOUT_MS),
    });
    text = await response.text();
  } catch {
    throw new Unreachable(changes ? `No answer came from the broker. ${UNKNOWN}` : "The broker is unreachable.");
  }
  if (!response.ok) throw failure(response, text, changes);
  return text;
}

async function read(method, target, options) {
  const login = storedLogin();
  try {
    return await request(method, target, { ...options, login });
  } catch (error) {
    if (!(error instanceof SignedOut)) throw error;
    await changingLogin;
    if (!isSignedIn() || storedLogin() === login) throw error;
    return read(method, target, options);
  }
}

// The `version` of a change is NEW, or the `etag` of what was read. If it no longer holds, the broker changes nothing.
export const NEW = Symbol("new");

const change = (method) => async (target, body, version) => {
  const headers = version === NEW ? { "If-None-Match": "*" } : version && { "If-Match": `"${version}"` };
  return parseAnswer(await request(method, target, { body, headers, login: storedLogin(), changes: true }));
};

export const [put, patch, post] = ["PUT", "PATCH", "POST"].map(change);
export const remove = (target, version) => change("DELETE")(target, undefined, version);

export const get = async (target, query) => parseAnswer(await read("GET", withQuery(target, query)));
export const download = (target) => read("GET", target, { patient: true });
// For a POST that changes nothing.
export const inquire = async (target, body) => parseAnswer(await read("POST", target, { body }));
// What a change would do now.
export const dryRun = async (method, target, body) =>
  parseAnswer(await read(method, withQuery(target, { dry_run: true }), { body, patient: body instanceof Blob }));
