// Lists of what has happened to an SLO: incidents and changes.

import { card, empty, h, shortTable } from "./dom.js";
import { sloLink } from "./frame.js";
import { badge, clock, lasted, some } from "./words.js";

/** A report names at most this many clusters of an incident. */
const NAMED_CLUSTERS = 20;

/** @param {SloId} id @param {Incident[]} incidents @param {URLSearchParams} parameters */
export function incidentList(id, incidents, parameters) {
  const row = (/** @type {Incident} */ { began, ended, clusters, after }) => [
    h("a", { href: sloLink(id, "incident", { at: began }) }, clock(began)),
    ended ? lasted(began, ended) : badge("Breached", "Ongoing"),
    clusters.length < NAMED_CLUSTERS ? some(clusters) || "Fleet" : `${clusters[0]} and many more`,
    after?.text ?? "–",
  ];
  const list = shortTable("incidents", ["Began (UTC)", "Lasted", "Where", "After"], incidents, row, parameters);
  return card("Incidents", incidents.length > 0 ? list : empty("Nothing has paged in this time"));
}

/** A change that reached many clusters in a row is one line, with its first time and its last.
 * @param {SloId} id @param {Change[]} changes newest first @param {URLSearchParams} parameters */
export function changeList(id, changes, parameters) {
  /** @type {(Change & { clusters: string[], until: string })[]} */
  const lines = [];
  for (const change of changes.toReversed()) {
    const last = lines.at(-1);
    if (last?.text === change.text && !last.clusters.includes(change.cluster)) {
      last.clusters.push(change.cluster);
      last.until = change.time;
    } else lines.push({ ...change, clusters: [change.cluster], until: change.time });
  }
  const row = (/** @type {(typeof lines)[number]} */ { time, kind, text, cluster, clusters, until }) => [
    h("span", {}, clock(time), until !== time && h("small", { class: "muted" }, "to ", clock(until))),
    kind === "edit" ? h("a", { href: sloLink(id, "revisions", { cluster }) }, text) : text,
    h("span", { class: clusters.length === 1 && "whole" }, some(clusters)),
  ];
  const list = shortTable("changes", ["When (UTC)", "What", "Where"], lines.reverse(), row, parameters);
  return card("Changes", lines.length > 0 ? list : empty("No rollout, edit or mark is on record for this time"));
}
