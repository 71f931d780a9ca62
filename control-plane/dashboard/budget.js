// The cards that show one objective: its figures, its burn rates, and who spends it.

import { bar, card, empty, h, share, shortTable, stat, table } from "./dom.js";
import { sloLink } from "./frame.js";
import { badge, labelled, number, percent, rank, secondsOf, stateOf } from "./words.js";

/** @param {number | undefined} left @returns {State} */
const budgetTone = (left = 0) => (left <= 0 ? "Breached" : left < 25 ? "Burning" : "Healthy");

/** One figure of an objective, or its range.
 * @param {Objective | undefined} it @param {keyof Case} name @param {(value: number | undefined) => string} text */
export function figure(it, name, text) {
  if (!it?.range) return text(it?.[name]);
  const [least, most] = [it.range.worst[name], it.range.best[name]].sort((a, b) => a - b);
  return `${number(least)} to ${text(most)}`;
}

/** @param {Objective} it @param {string | undefined} excluded */
export function stats(it, excluded) {
  const left = it.budgetRemaining ?? it.range?.worst.budgetRemaining;
  const hasPace = Object.keys(it.burnRates ?? {}).some((span) => secondsOf(span) <= 3_600);
  const lasts = it.spentIn === "0s" ? "Spent" : (it.spentIn ?? (hasPace ? "The window" : "–"));
  return h(
    "div",
    { class: "tiles" },
    stat("Budget left", figure(it, "budgetRemaining", percent), left !== undefined && bar(left, budgetTone(left))),
    stat(
      "Attained",
      figure(it, "attained", percent),
      `${percent(it.objective ?? it.target)} required${it.approximate ? ", approximate" : ""}`,
    ),
    stat("Bad", figure(it, "bad", number), `of ${number(it.total)}`),
    stat("Budget lasts", lasts, "at its present pace"),
    stat("Coverage", percent(it.coverage), "of the window has data", excluded && `; ${excluded}`),
  );
}

/** @param {Objective} objective */
export function burnRates(objective) {
  const rows = Object.entries(objective.burnRates ?? {})
    .sort(([a], [b]) => secondsOf(a) - secondsOf(b))
    .map(([span, rate]) => [
      span,
      `${number(rate)}×`,
      rate > 1 ? badge("Burning", "Too fast") : badge("Healthy", "Within budget"),
    ]);
  return card(
    "Burn rates",
    rows.length > 0 ? table("rates", ["Last", ">Rate", "Pace"], rows) : empty("No recent events"),
  );
}

/** Says that it goes too fast at present, if it does. @param {Objective} objective */
export function pace({ burnRates = {} }) {
  const [, rate = 0] = Object.entries(burnRates).sort(([a], [b]) => secondsOf(a) - secondsOf(b))[0] ?? [];
  return rate > 1 && badge("Burning", `${number(rate)}×`);
}

/** Every cluster, those that need someone first, and then those that have spent most.
 * @param {Summary} summary @param {Spender[]} spenders @param {(cluster: string) => string} link
 * @param {URLSearchParams} parameters */
export function clusterList({ cells, diverged }, spenders, link, parameters) {
  const [running, spent] = [cells, spenders].map((all) => new Map(all.map((it, at) => [it.cluster, at])));
  const apart = new Set(diverged);
  const clusters = [...new Set([...spent.keys(), ...running.keys()])].map((name) => {
    const cell = cells.at(running.get(name) ?? cells.length);
    return { name, cell, state: stateOf(cell?.state?.health, cell?.reporting) };
  });
  clusters.sort((a, b) => rank(a.cell ? a.state : "Healthy") - rank(b.cell ? b.state : "Healthy"));
  const row = (/** @type {(typeof clusters)[number]} */ { name, cell, state }) => {
    const spender = spenders.at(spent.get(name) ?? spenders.length);
    return [
      cell ? h("a", { class: "whole", href: link(name) }, name) : name,
      cell ? badge(state) : badge("Waiting", "Has left"),
      percent(cell?.state?.budgetRemaining),
      spender ? share(spender.share, percent(spender.share)) : apart.has(name) ? "Other queries" : "–",
      percent(spender?.traffic),
      number(spender?.bad),
    ];
  };
  const headings = ["Cluster", "Health", ">Its least budget", "Share of what is spent", ">Share of traffic", ">Bad"];
  return card("Clusters", shortTable("spenders", headings, clusters, row, parameters));
}

/** @param {Groups} groups @param {number} index @param {URLSearchParams} parameters */
export function groupList({ count, items = [] }, index, parameters) {
  const row = (/** @type {(typeof items)[number]} */ { labels, health, objectives }) => [
    labelled(labels) || "Beyond the limit",
    badge(health),
    figure(objectives?.[index], "budgetRemaining", percent),
    figure(objectives?.[index], "bad", number),
  ];
  const headings = ["Group", "Health", ">Budget left", ">Bad"];
  const title = items.length < count ? `The worst ${items.length} of ${number(count)} groups` : "Groups";
  return items.length > 0 && card(title, shortTable("groups", headings, items, row, parameters));
}

/** @param {SloId} from @param {string} text as in `shop/cart (latency in eu-west-1)`, or `cart` */
function otherSlo(from, text) {
  const [name, namespace = from.namespace] = text.split(" ")[0].split("/").reverse();
  return h("a", { href: sloLink({ fleet: from.fleet, namespace, name }) }, text);
}

/** @param {SloId} id @param {Objective} objective */
export function partList(id, { parts = [] }) {
  const rows = parts.map(({ name, spent, attained, bad, missing }) => [
    h("span", {}, otherSlo(id, name), h("small", { class: "muted" }, missing)),
    spent === undefined ? badge("NoData", "Unknown") : share(spent, percent(spent)),
    percent(attained),
    number(bad),
  ]);
  const headings = ["Part", "Has spent of the journey's budget", ">Attained", ">Bad"];
  return rows.length > 0 && card("Parts of this journey", table("parts", headings, rows));
}

/** @param {SloId} id @param {Figures} figures */
export function dependencyList(id, { dependencies = [] }) {
  const rows = dependencies.map(({ slo, health, message }) => [otherSlo(id, slo), badge(health), message]);
  return rows.length > 0 && card("Depends on", table("dependencies", ["SLO", "Health", "Why"], rows));
}
