// Tables. A column is { title, cell(row), sort?: the API's field, number?: true, unseen?: true }.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { icon } from "./icons.js";
import { stringify } from "./json.js";
import { part, refresh, settled } from "./live.js";
import { empty, iconButton } from "./parts.js";
import { here, remember } from "./place.js";

const PAGE_SIZE = 50;
// Whichever of these a row has tell it from the others.
const IDENTIFYING = "name vhost user exchange group source destination_type destination properties_key".split(" ");

export const actions = (cell) => ({ title: "Actions", unseen: true, number: true, cell });

export function table(columns, rows, whenEmpty, order) {
  if (!rows.length) return empty(whenEmpty);
  const style = (column) => (column.unseen ? "number actions" : column.number && "number");
  const head = (column) =>
    h(
      "th",
      {
        scope: "col",
        class: style(column),
        "aria-sort": order?.field && order.field === column.sort && (order.reverse ? "descending" : "ascending"),
      },
      order && column.sort
        ? h("button", { type: "button", onclick: () => order.change(column) }, column.title)
        : h("span", { class: column.unseen && "unseen" }, column.title),
    );
  const line = (row) =>
    h(
      "tr",
      { "data-key": stringify(IDENTIFYING.map((field) => row[field])) },
      columns.map((column) => h("td", { class: style(column), "data-label": column.title }, column.cell(row))),
    );
  return h(
    "div",
    { class: "scroll" },
    h("table", null, h("thead", null, h("tr", null, columns.map(head))), h("tbody", null, rows.map(line))),
  );
}

export function pager(start, shown, total, turn) {
  return h(
    "div",
    { class: "pager row", "data-key": "pager" },
    `${count(start + 1)}–${count(start + shown)} of ${count(total)}`,
    h(
      "div",
      { class: "row" },
      iconButton("previous", "Previous page", () => turn(-1), { disabled: start === 0 }),
      iconButton("next", "Next page", () => turn(1), { disabled: start + shown >= total }),
    ),
  );
}

// `key` is its name in the URL, and `also` is what else a new search changes there.
export function searchBox(label, key = "search", also = {}) {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, value: here()[key] });
  const search = settled(refresh);
  input.oninput = () => {
    remember({ [key]: input.value || null, ...also });
    search();
  };
  const shortcut = key === "search" && h("kbd", { "aria-hidden": "true" }, "/");
  return h("div", { class: "search" }, icon("search"), input, shortcut);
}

// A live table that the server searches, sorts and pages, so its cost does not grow with the list.
// Its search, order and page are in the URL, after `id` where a page has several. A `sort` of "-x" is x, reversed.
export function listing(target, columns, whenEmpty, options = {}) {
  const { id, search, title, tools, query, size = PAGE_SIZE, paged = true, sort = columns[0].sort ?? "" } = options;
  const [searchKey, sortKey, pageKey] = ["search", "sort", "p"].map((key) => (id ? `${id}.${key}` : key));
  const searched = () => (search && here()[searchKey]) || "";
  const move = (changes) => {
    remember(changes);
    refresh();
  };
  function order() {
    const [, minus, field] = (here()[sortKey] ?? sort).match(/^(-?)(.*)$/s);
    const change = (column) => {
      const reverse = field === column.sort ? !minus : column.number;
      move({ [sortKey]: `${reverse ? "-" : ""}${column.sort}`, [pageKey]: null });
    };
    return { field, reverse: Boolean(minus), change };
  }
  async function load() {
    const { field, reverse } = order();
    const page = Math.max(1, parseInt(here()[pageKey]) || 1);
    const paging = { page, page_size: size, clamp: true };
    return get(target, { ...paging, name: searched(), sort: field, sort_reverse: reverse, ...query });
  }
  const body = part(load, ({ items, page, page_count: pages, filtered_count: total }) => [
    table(columns, items, searched() ? "Nothing matches the search." : whenEmpty, order()),
    paged && pages > 1 && pager((page - 1) * size, items.length, total, (by) => move({ [pageKey]: page + by })),
  ]);
  if (!search && !title) return body;
  const box = search && searchBox(search, searchKey, { [pageKey]: null });
  const header = title ? [h("h2", null, title), h("div", { class: "row" }, box, tools)] : box;
  return h("section", { class: "card", "aria-label": title }, h("header", null, header), body);
}
