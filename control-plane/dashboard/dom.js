// Building elements. Text only ever becomes text nodes and attribute values, so no name or label can be markup.

import { query } from "./api.js";

const SHORT_ROWS = 8;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...children.filter(isShown));
  return element;
}

/** @param {Child} child @returns {child is Node | string} */
const isShown = (child) => Boolean(child);

/** What finds the focused element again once it has been drawn anew. */
export const focusKey = () => document.activeElement?.id || document.activeElement?.getAttribute("href");

/** @param {HTMLElement} parent @param {string | null | undefined} key */
export function focusByKey(parent, key) {
  const found =
    key && [...parent.querySelectorAll("[id], [href]")].find((it) => (it.id || it.getAttribute("href")) === key);
  if (found instanceof HTMLElement) found.focus({ preventScroll: true });
}

/** Replaces its children, and keeps the keyboard and the scrolling where they were.
 * @param {HTMLElement} element @param {...Child} children */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) ? focusKey() : null;
  const scrolled = [...element.querySelectorAll(".scroll")].map((it) => [it.scrollLeft, it.scrollTop]);
  element.replaceChildren(...children.filter(isShown));
  for (const [at, it] of element.querySelectorAll(".scroll").entries()) {
    // Scrolling lays the whole page out at once.
    if (scrolled[at]?.some(Boolean)) it.scroll(scrolled[at][0], scrolled[at][1]);
  }
  focusByKey(element, focused);
}

export const loading = () => h("div", {}, h("p", { class: "loading" }, "Loading…"));

/** Runs the loading of one part of a page. If that fails, the rest of the page stays usable, and `complaint` says so.
 * @param {HTMLElement} complaint @param {string} what @param {Promise<unknown>} work */
export const attempt = (complaint, what, work) =>
  work.then(
    () => fill(complaint),
    (/** @type {Error} */ error) => fill(complaint, notice(`${what} can't be loaded: ${error.message}.`)),
  );

/** @param {string} label @param {Child} value @param {...Child} more */
export const stat = (label, value, ...more) =>
  h(
    "div",
    { class: "tile" },
    h("span", { class: "muted" }, label),
    h("strong", {}, value),
    h("small", { class: "muted" }, ...more),
  );

/** @param {string} title @param {...Child} children */
export const card = (title, ...children) => h("section", { class: "card" }, h("h2", {}, title), ...children);

/** Two cards side by side, where there is room. @param {...Child} cards */
export const pair = (...cards) => h("div", { class: "pair" }, ...cards);

/** @param {string} title @param {...Child} advice */
export const empty = (title, ...advice) =>
  h("div", { class: "empty" }, h("strong", {}, title), h("p", { class: "muted" }, ...advice));

/** @param {string} text */
export const notice = (text) => h("p", { class: "notice" }, h("span", { "aria-hidden": "true" }, "! "), text);

/** A heading that starts with `>` is that of numbers.
 * @param {string} id @param {string[]} headings @param {Child[][]} rows */
export function table(id, headings, rows) {
  const align = (/** @type {number} */ at) => ({ class: headings[at].startsWith(">") && "number" });
  const head = headings.map((text, at) => h("th", { scope: "col", ...align(at) }, text.replace(/^>/, "")));
  const body = rows.map((cells) => h("tr", {}, ...cells.map((cell, at) => h("td", align(at), cell))));
  const whole = h("table", { id, class: "list" }, h("thead", {}, h("tr", {}, ...head)), h("tbody", {}, ...body));
  return h("div", { class: "scroll" }, whole);
}

/** A table of the first items, with a button for all. The address remembers that. Only shown rows are built.
 * @template T
 * @param {string} id @param {string[]} headings @param {T[]} items @param {(item: T) => Child[]} row
 * @param {URLSearchParams} parameters */
export function shortTable(id, headings, items, row, parameters, first = SHORT_ROWS) {
  const element = h("div");
  const draw = () => {
    const isWhole = Boolean(parameters.get(`all-${id}`));
    const click = () => {
      remember(parameters, { [`all-${id}`]: isWhole ? "" : "1" });
      draw();
    };
    const text = isWhole ? `Show the first ${first}` : `Show all ${items.length.toLocaleString("en-US")}`;
    fill(
      element,
      table(id, headings, (isWhole ? items : items.slice(0, first)).map(row)),
      items.length > first && h("footer", {}, h("button", { id: `all-${id}`, click }, text)),
    );
  };
  draw();
  return element;
}

/** @param {number} percent @param {string} tone */
export function bar(percent, tone) {
  const filling = h("span", { class: tone });
  filling.style.width = `${Math.min(100, Math.max(0, percent))}%`;
  return h("span", { class: "meter", "aria-hidden": "true" }, filling);
}

/** @param {number} part @param {string} text */
export const share = (part, text) => h("span", { class: "share" }, bar(part, "accent"), text);

/** Puts a filter into the address, so that the link can be shared.
 * @param {URLSearchParams} parameters @param {Record<string, string>} changes */
export function remember(parameters, changes) {
  for (const [name, value] of Object.entries(changes)) parameters.set(name, value);
  history.replaceState(null, "", `${location.hash.split("?")[0] || "#/"}${query(Object.fromEntries(parameters))}`);
}

/** @param {string} id @param {string} label @param {string | null} value @param {(text: string) => void} change */
export function searchBox(id, label, value, change) {
  const box = h("input", { id, type: "search", placeholder: label, "aria-label": label, value: value ?? "" });
  box.addEventListener("input", () => change(box.value));
  return box;
}

/** The first option, `all`, has no value.
 * @param {string} id @param {string} all @param {string[]} values @param {string | null} chosen
 * @param {(value: string) => void} change */
export function chooser(id, all, values, chosen, change) {
  const known = [...new Set(chosen ? [...values, chosen] : values)].sort();
  const options = known.map((value) => h("option", { value, selected: value === chosen }, value));
  const select = h("select", { id, "aria-label": all }, h("option", { value: "" }, all), ...options);
  select.addEventListener("change", () => change(select.value));
  return select;
}

/** Whether the text has every word that was typed. @param {string} text @param {string | null} typed */
export const matches = (text, typed) =>
  (typed ?? "")
    .toLowerCase()
    .split(/\s+/)
    .every((word) => text.toLowerCase().includes(word));
