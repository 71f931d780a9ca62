// States, numbers and times as people read them. A state always has a sign and a word beside its colour.

import { now } from "./api.js";
import { h } from "./dom.js";

/** Worst first. @type {Record<State, { sign: string, word: string }>} */
export const STATES = {
  Breached: { sign: "✕", word: "Breached" },
  Burning: { sign: "▲", word: "Burning" },
  Silent: { sign: "⊘", word: "Not reporting" },
  NoData: { sign: "?", word: "No data" },
  Waiting: { sign: "…", word: "Not evaluated" },
  Healthy: { sign: "✓", word: "Healthy" },
};

const ORDER = Object.keys(STATES);
const NUMBERS = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 15 });
const RELATIVE_TIMES = new Intl.RelativeTimeFormat("en", { numeric: "auto" });

/** @param {State} state */
export const rank = (state) => ORDER.indexOf(state);

/** A spent budget stays a breach while its cluster is away.
 * @param {Health | undefined} health @param {boolean} isReporting @returns {State} */
export function stateOf(health, isReporting = true) {
  if (!health) return "Waiting";
  return isReporting || rank(health) < rank("Silent") ? health : "Silent";
}

/** @param {State[]} states */
export const worstOf = (states) => states.reduce((a, b) => (rank(b) < rank(a) ? b : a));

/** @param {State} state @param {string} word */
export const badge = (state, word = STATES[state].word) =>
  h("span", { class: `badge ${state}` }, h("span", { "aria-hidden": "true" }, `${STATES[state].sign} `), word);

/** As the server rounded it. @param {number | undefined} value */
export const number = (value) => (typeof value === "number" ? NUMBERS.format(value) : "–");

/** @param {number | undefined} value */
export const percent = (value) => (value === undefined ? "–" : `${number(value)}%`);

/** Rounded down, so that it never shows more than is left. @param {number} value */
export const wholePercent = (value) => (value < -999 ? "<-999%" : `${Math.floor(value)}%`);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} time */
export const secondsSince = (time) => (now() - Date.parse(time)) / 1000;

/** @param {string} time */
export function relative(time) {
  const seconds = secondsSince(time);
  /** @type {[Intl.RelativeTimeFormatUnit, number][]} */
  const units = [
    ["day", 86_400],
    ["hour", 3_600],
    ["minute", 60],
  ];
  const [unit, length] = units.find(([, length]) => Math.abs(seconds) >= 2 * length) ?? ["second", 1];
  return RELATIVE_TIMES.format(-Math.trunc(seconds / length), unit);
}

/** @param {string | undefined} time */
export const when = (time) => (time ? h("time", { datetime: time, title: time }, relative(time)) : "–");

/** In UTC, to the second. @param {string} time */
export const clock = (time) =>
  h("time", { datetime: time, title: relative(time) }, time.slice(0, 19).replace("T", " "));

/** @type {[string, number][]} */
const UNIT_SECONDS = [
  ["d", 86_400],
  ["h", 3_600],
  ["m", 60],
  ["s", 1],
];

/** @param {string} span */
export const secondsOf = (span) =>
  UNIT_SECONDS.reduce((sum, [unit, length]) => sum + length * Number(span.match(`(\\d+)${unit}(?!s)`)?.[1] ?? 0), 0);

/** From one time to another, or to now, in its two largest units. @param {string} from @param {string} [to] */
export function lasted(from, to) {
  let rest = Math.max(0, Math.floor(((to ? Date.parse(to) : now()) - Date.parse(from)) / 1000));
  const parts = UNIT_SECONDS.map(([unit, length]) => {
    const count = Math.floor(rest / length);
    rest %= length;
    return count ? `${count}${unit}` : "";
  });
  const first = parts.findIndex(Boolean);
  return first < 0 ? "0s" : parts.slice(first, first + 2).join("");
}

/** @param {Record<string, string>} labels */
export const labelled = (labels) =>
  Object.entries(labels)
    .map(([name, value]) => `${name}=${value}`)
    .join(", ");

/** @param {{ metric: string, window: string, target: number }} objective */
export const nameOf = ({ metric, target, window }) => `${metric} · ${target} · ${window}`;

/** The first few, and how many more there are. @param {string[]} names */
export const some = (names, most = 3) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${number(names.length - most)} more` : "");

/** Three missed evaluations, and the time that one may take.
 * @param {string | undefined} evaluated @param {number} intervalSeconds */
export const isStale = (evaluated, intervalSeconds) =>
  evaluated !== undefined && secondsSince(evaluated) > 3 * intervalSeconds + 30;
