// Tables. A column is { title, cell(row), sort?: the API's field, number?: true, unseen?: true }.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { count } from "./format.js";
import { icon } from "./icons.js";
import { refresh, settled, watch } from "./live.js";
import { empty, iconButton } from "./parts.js";
import { here, remember } from "./place.js";

const PAGE_SIZE = 50;

export const actions = (cell) => ({ title: "Actions", unseen: true, number: true, cell });

export function table(columns, rows, whenEmpty, order) {
  if (!rows.length) return empty(whenEmpty);
  const align = (column) => column.number && "number";
  const head = (column) =>
    h(
      "th",
      {
        scope: "col",
        class: align(column),
        "aria-sort": order?.field && order.field === column.sort && (order.reverse ? "descending" : "ascending"),
      },
      order && column.sort
        ? h("button", { type: "button", onclick: () => order.change(column) }, column.title)
        : h("span", { class: column.unseen && "unseen" }, column.title),
    );
  const line = (row) =>
    h(
      "tr",
      null,
      columns.map((column) => h("td", { class: align(column) }, column.cell(row))),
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
    { class: "pager row" },
    `${count(start + 1)}–${count(start + shown)} of ${count(total)}`,
    h(
      "div",
      { class: "row" },
      iconButton("previous", "Previous page", () => turn(-1), { disabled: start === 0 }),
      iconButton("next", "Next page", () => turn(1), { disabled: start + shown >= total }),
    ),
  );
}

export function searchBox(label, onSearch) {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, value: here().search });
  input.oninput = settled(() => {
    if (!input.isConnected) return;
    remember({ search: input.value || null });
    onSearch();
  });
  return h("div", { class: "search" }, icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"));
}

// A live table that the server searches, sorts and pages, so its cost does not grow with the list.
export function listing(target, columns, whenEmpty, { search, query, size = PAGE_SIZE, paged = true, sort } = {}) {
  const body = h("div");
  let page = 1;
  const turnTo = (number) => {
    page = number;
    refresh();
  };
  const order = {
    field: sort ?? columns[0].sort,
    reverse: false,
    change(column) {
      order.reverse = order.field === column.sort ? !order.reverse : Boolean(column.number);
      order.field = column.sort;
      turnTo(1);
    },
  };
  const searched = () => (search && here().search) || "";
  const load = () => {
    const sorting = order.field && { sort: order.field, sort_reverse: order.reverse };
    return get(target, { page, page_size: size, clamp: true, name: searched(), ...sorting, ...query });
  };
  watch(load, (found) => {
    page = found.page;
    show(
      body,
      table(columns, found.items, searched() ? "Nothing matches the search." : whenEmpty, order),
      paged &&
        found.page_count > 1 &&
        pager((page - 1) * size, found.item_count, found.filtered_count, (by) => turnTo(page + by)),
    );
  });
  return search
    ? h(
        "section",
        { class: "card" },
        h(
          "header",
          null,
          searchBox(search, () => turnTo(1)),
        ),
        body,
      )
    : body;
}
