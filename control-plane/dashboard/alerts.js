// An SLO's open alerts, and the page of all that have fired.

import { get, sloPath } from "./api.js";
import { card, empty, fill, h, loading, shortTable, table } from "./dom.js";
import { frame, pager, sloLink } from "./frame.js";
import { badge, clock, labelled, lasted, when } from "./words.js";

const PER_PAGE = "50";
const SEVERITIES = ["critical", "page", "error", "warning", "ticket", "info"];
const OWN_LABELS = /^(alertname|severity|fleet|namespace|slo|scope|cluster|policy|metric|window|target)$/;

/** Those that most need a person come first. @type {Record<string, [State, string]>} */
const OPEN_STATES = {
  Unrouted: ["Breached", "Firing, nobody told"],
  Firing: ["Breached", "Firing"],
  Silenced: ["Silent", "Silenced"],
  Shadow: ["Silent", "In shadow"],
  Suppressed: ["Silent", "Suppressed"],
  Pending: ["Waiting", "Pending"],
};

/** The fleet's alerts concern every cluster.
 * @template {{ labels: Record<string, string> }} T @param {string | null} cluster @param {T[]} alerts */
export const alertsIn = (cluster, alerts) =>
  alerts.filter(({ labels }) => !cluster || (labels.cluster ?? cluster) === cluster);

/** @param {OpenAlert} alert */
export const isFiring = ({ state }) => state === "Firing" || state === "Unrouted";

/** @param {OpenAlert} alert */
function severityRank({ labels }) {
  const rank = SEVERITIES.indexOf(labels.severity?.toLowerCase());
  return rank < 0 ? SEVERITIES.indexOf("error") : rank;
}

/** @param {OpenAlert} alert */
const stateRank = ({ state }) => Object.keys(OPEN_STATES).indexOf(state);

/** @param {OpenAlert} a @param {OpenAlert} b */
export const byUrgency = (a, b) =>
  Number(isFiring(b)) - Number(isFiring(a)) || severityRank(a) - severityRank(b) || stateRank(a) - stateRank(b);

/** Only these make an incident. The server counts an unknown severity as `error`. @param {Alert} alert */
export const isPage = ({ labels }) => !["warning", "ticket", "info"].includes(labels.severity?.toLowerCase());

/** Its group, or nothing for an alert on the whole. @param {Alert} alert @param {string[]} groupBy */
export function groupOf({ labels }, groupBy) {
  if (labels.group_overflow) return "groups beyond the limit";
  // An alert prefixes a label whose name it has another use for.
  const values = groupBy.map((name) => [
    name,
    labels[`group_${name}`] ?? (OWN_LABELS.test(name) ? undefined : labels[name]),
  ]);
  return values.every(([, value]) => value !== undefined) ? labelled(Object.fromEntries(values)) : "";
}

/** @param {Alert} alert @param {string[]} groupBy */
export const whereIs = (alert, groupBy) =>
  h(
    "span",
    {},
    h("span", { class: "whole" }, alert.labels.cluster ?? "Fleet"),
    h("small", { class: "muted group" }, groupOf(alert, groupBy)),
  );

/** @param {Alert} alert */
const whatIs = ({ labels, summary }) =>
  h("span", {}, `${labels.alertname} (${labels.severity})`, h("small", { class: "muted" }, summary));

/** The record doesn't know whether an open one is silenced or routed. @param {Firing} firing */
export function ending({ ended, recovered, shadow }) {
  const word = ended ? (recovered ? "Recovered" : "Closed") : "Open";
  return badge(ended ? (recovered ? "Healthy" : "NoData") : "Burning", `${word}${shadow ? ", in shadow" : ""}`);
}

/** @param {OpenAlert[]} alerts @param {string[]} groupBy @param {URLSearchParams} parameters */
export function openAlerts(alerts, groupBy, parameters) {
  const row = (/** @type {OpenAlert} */ it) => [
    badge(...(OPEN_STATES[it.state] ?? ["NoData", it.state])),
    whatIs(it),
    whereIs(it, groupBy),
    when(it.since),
  ];
  const headings = ["State", "Alert", "Where", "Since"];
  return (
    alerts.length > 0 &&
    card("Open alerts", shortTable("alerts", headings, alerts.toSorted(byUrgency), row, parameters))
  );
}

/** @param {SloId} id @param {URLSearchParams} parameters @returns {Page} */
export function alertRecord(id, parameters) {
  const [content, after] = [loading(), parameters.get("after")];
  async function refresh() {
    /** @type {[{ items: Firing[], next?: string }, Summary | undefined]} */
    const [{ items, next }, summary] = await Promise.all([
      get(`${sloPath(id)}/alerts`, { after, limit: PER_PAGE }),
      // The record outlives the SLO.
      get(`${sloPath(id)}/summary`).catch(() => undefined),
    ]);
    const rows = items.map((it) => [
      ending(it),
      whatIs(it),
      whereIs(it, summary?.groupBy ?? []),
      clock(it.fired),
      lasted(it.fired, it.ended),
      isPage(it) && !it.shadow && h("a", { href: sloLink(id, "incident", { at: it.fired }) }, "Incident"),
    ]);
    const list = table("record", ["State", "Alert", "Where", "Fired (UTC)", ">Lasted", ">More"], rows);
    const links = pager(next && sloLink(id, "alerts", { after: next }), after && sloLink(id, "alerts"));
    fill(content, rows.length > 0 ? card("Every alert that has fired", list, links) : empty("No alert has fired"));
  }
  return { title: `Alerts of ${id.name}`, element: frame(id, "alerts", [], content), refresh };
}
