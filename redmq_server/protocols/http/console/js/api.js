// Calls to the HTTP API. The login lasts as long as the tab, and the browser never attaches it by itself,
// so another site cannot borrow it.

const TIMEOUT_MS = 15_000;

export class Unreachable extends Error {}
export class SignedOut extends Error {}

export const isSignedIn = () => sessionStorage.getItem("login") !== null;
export const forgetLogin = () => sessionStorage.removeItem("login");

export function rememberLogin(name, password) {
  const bytes = new TextEncoder().encode(`${name}:${password}`);
  sessionStorage.setItem("login", btoa(String.fromCharCode(...bytes)));
}

// A template tag: path`queues/${vhost}/${name}` escapes each name.
export function path(parts, ...names) {
  // Browsers resolve these as folders however they are escaped, and the request would reach something else.
  if (names.some((name) => name === "." || name === "..")) {
    throw new Error('A browser cannot address the names "." and "..". Use the command line.');
  }
  return String.raw(parts, ...names.map(encodeURIComponent));
}

// The API's name for the nameless exchange.
export const exchangeName = (name) => name || "amq.default";

async function call(method, target, body, headers) {
  let response, text;
  try {
    response = await fetch(`api/${target}`, {
      method,
      body: body && JSON.stringify(body),
      headers: {
        Authorization: `Basic ${sessionStorage.getItem("login")}`,
        "Content-Type": "application/json",
        "X-Requested-With": "console",
        ...headers,
      },
      // A change, such as a long replay, takes as long as it takes.
      signal: method === "GET" ? AbortSignal.timeout(TIMEOUT_MS) : null,
    });
    text = await response.text();
  } catch {
    throw new Unreachable("The broker is unreachable.");
  }
  if (response.ok) return text ? JSON.parse(text) : null;
  if (response.headers.get("Content-Type") !== "application/json") {
    throw new Unreachable(`The broker is unreachable: a proxy answered ${response.status}.`);
  }
  const { reason } = JSON.parse(text);
  const sentence = reason[0].toUpperCase() + reason.slice(1) + (/[.?]$/.test(reason) ? "" : ".");
  if (response.headers.has("WWW-Authenticate")) throw new SignedOut(sentence);
  throw response.status === 503 ? new Unreachable(sentence) : new Error(sentence);
}

export const get = (target, query) => call("GET", query ? `${target}?${new URLSearchParams(query)}` : target);
export const put = (target, body, { onlyNew } = {}) => call("PUT", target, body, onlyNew && { "If-None-Match": "*" });
export const post = (target, body) => call("POST", target, body);
export const remove = (target) => call("DELETE", target);
