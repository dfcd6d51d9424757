// Where the user is. It all lives in the URL's fragment, so that every view can be linked to and reloaded.

export function here() {
  const [, page, query] = location.hash.match(/^#\/([a-z]*)\??(.*)$/) ?? [];
  return { ...Object.fromEntries(new URLSearchParams(query)), page: page || "overview" };
}

export function href(page, query = {}) {
  const entries = Object.entries({ vhost: here().vhost, ...query }).filter(([, value]) => value != null);
  return `#/${page}?${new URLSearchParams(entries)}`;
}

export function go(page, query) {
  location.hash = href(page, query);
}

// Show another page in place of this one, which Back then skips.
export function redirect(page, query) {
  location.replace(href(page, query));
}

// Record a search or the like without drawing the page again.
export function remember(changes) {
  const { page, ...query } = { ...here(), ...changes };
  history.replaceState(null, "", href(page, query));
}
