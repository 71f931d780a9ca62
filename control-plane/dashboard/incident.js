// One incident: when and where it began, how it spread, what it cost, who was told, and what had changed.

import { ending, groupOf, isPage, whereIs } from "./alerts.js";
import { get, now, sloPath } from "./api.js";
import { burndownCard } from "./charts.js";
import { attempt, card, empty, fill, h, loading, notice, pair, share, shortTable, stat, table } from "./dom.js";
import { frame, sloLink } from "./frame.js";
import { changeList } from "./timeline.js";
import { badge, clock, counted, lasted, nameOf, number, percent, relative } from "./words.js";

const MARGIN_MS = 30 * 60_000;
const rounded = (/** @type {number} */ value) => Number(value.toPrecision(3));

/** Ended says nothing of the service unless every page recovered. @param {IncidentDetail} incident */
function state({ ended, alerts }) {
  if (!ended) return badge("Breached", "Incident, ongoing");
  const hasRecovered = alerts.filter(isPage).every((it) => it.recovered);
  return hasRecovered
    ? badge("Healthy", "Incident, recovered")
    : badge("NoData", "Incident, closed without recovering");
}

/** @param {IncidentDetail} incident @param {string[]} groupBy */
function tiles({ began, ended, alerts, deliveries }, groupBy) {
  const pages = alerts.filter(isPage);
  const distinct = (/** @type {string[]} */ all) => new Set(all.filter(Boolean)).size;
  const [clusters, groups] = [
    distinct(pages.map((it) => it.labels.cluster)),
    distinct(pages.map((it) => groupOf(it, groupBy))),
  ];
  const first = pages.find((it) => it.labels.cluster) ?? pages[0];
  const origin = [first.labels.cluster ?? "the fleet as a whole", groupOf(first, groupBy)].filter(Boolean).join(", ");
  const told = deliveries.find((it) => it.firing > 0 && isPage({ labels: { severity: it.severity }, summary: "" }));
  return h(
    "div",
    { class: "tiles" },
    stat("Began (UTC)", began.slice(11, 16), `${began.slice(0, 10)}, ${relative(began)}`),
    stat("Began in", h("span", { class: "name" }, origin), "the first to page"),
    stat(ended ? "Lasted" : "Has lasted", lasted(began, ended), ended ? "until its last page ended" : "so far"),
    stat(
      "Reached",
      clusters ? counted(clusters, "cluster") : "The fleet",
      groups > 0 && `and ${counted(groups, "group")}`,
    ),
    stat(
      "First page",
      told ? lasted(began, told.time) : "None",
      told ? `after it began, to ${told.kind}` : "is on record",
    ),
  );
}

/** Each alert as a bar on the incident's time: pale until it fired.
 * @param {IncidentDetail} incident @param {string[]} groupBy @param {URLSearchParams} parameters */
function spread({ began, ended, alerts }, groupBy, parameters) {
  const [start, end] = [Date.parse(began), ended ? Date.parse(ended) : now()];
  const at = (/** @type {string | undefined} */ time) =>
    time ? Math.min(100, Math.max(0, (100 * (Date.parse(time) - start)) / Math.max(1, end - start))) : 100;
  /** @param {string} tone @param {string} from @param {string | undefined} to */
  const piece = (tone, from, to) => {
    const element = h("span", { class: tone });
    Object.assign(element.style, { left: `${at(from)}%`, right: `${100 - at(to)}%` });
    return element;
  };
  const pagesFirst = alerts.toSorted((a, b) => Number(isPage(b)) - Number(isPage(a)));
  const row = (/** @type {(typeof alerts)[number]} */ it) => [
    whereIs(it, groupBy),
    h("span", { title: it.summary }, `${it.labels.alertname} (${it.labels.severity})`),
    Date.parse(it.began) < start ? "Earlier" : `+${lasted(began, it.began)}`,
    h(
      "span",
      { class: "track", "aria-hidden": "true" },
      piece("before", it.began, it.fired),
      piece(isPage(it) ? "page" : "ticket", it.fired, it.ended),
    ),
    clock(it.fired),
    ending(it),
  ];
  const headings = ["Where", "Alert", ">Began", "Course", "Fired (UTC)", "State"];
  return card("How it spread", shortTable("spread", headings, pagesFirst, row, parameters));
}

/** @param {IncidentDetail} incident @param {URLSearchParams} parameters */
function whoWasTold({ began, deliveries }, parameters) {
  /** @param {(typeof deliveries)[number]} delivery */
  const row = ({ time, kind, channel, alertname, severity, firing, ended, omitted }) => [
    h("span", {}, clock(time), h("small", { class: "muted" }, `+${lasted(began, time)}`)),
    h("span", { title: channel }, channel.split("/").at(-1), h("small", { class: "muted" }, kind)),
    h(
      "span",
      {},
      `${alertname} (${severity})`,
      h(
        "small",
        { class: "muted" },
        [firing && `${number(firing)} firing`, ended && `${number(ended)} ended`, omitted && `${number(omitted)} more`]
          .filter(Boolean)
          .join(", "),
      ),
    ),
  ];
  const list = shortTable("told", ["When (UTC)", "Channel", "Of what"], deliveries, row, parameters);
  const advice = "Its alerts may be unrouted or silenced, or their channel may be failing.";
  return card("Who was told", deliveries.length > 0 ? list : empty("No delivery is on record", advice));
}

/** The percentage of the present window's budget. It is unknown for a range, and for what began before that window.
 * @param {ObjectiveReport} cost @param {Figures | undefined} figures */
function budgetSpent({ metric, window, target, from, outcome, worstOutcome }, figures) {
  const whole = figures?.objectives?.find((it) => it.metric === metric && it.window === window && it.target === target);
  if (!outcome || worstOutcome || !whole?.start || Date.parse(from) < Date.parse(whole.start)) return undefined;
  if (outcome.bad === 0) return 0;
  if (!whole.bad || whole.budgetRemaining === undefined) return undefined;
  return rounded(((100 - whole.budgetRemaining) * outcome.bad) / whole.bad);
}

/** @param {ObjectiveReport[]} costs @param {Figures | undefined} figures */
function costTable(costs, figures) {
  const rows = costs.map((it) => [
    h("span", {}, nameOf(it), h("small", { class: "muted" }, it.notes?.join("; "))),
    percent(budgetSpent(it, figures)),
    number(it.outcome?.bad) + (it.worstOutcome ? ` to ${number(it.worstOutcome.bad)}` : ""),
    number(it.outcome?.total),
  ]);
  const times = `${costs[0].from.slice(11, 16)} to ${costs[0].to.slice(11, 16)} UTC`;
  return card(
    "What it cost",
    table("cost", ["Objective", ">Of the present budget", ">Bad", ">Of"], rows),
    h("p", { class: "muted" }, `All that the fleet spent in the quarters of an hour that it touched, from ${times}.`),
  );
}

/** @param {ObjectiveReport} cost @param {URLSearchParams} parameters */
const spenderTables = ({ metric, byCluster, byGroup, byPart }, parameters) =>
  Object.entries({ cluster: byCluster, group: byGroup, part: byPart }).map(([kind, spenders = []]) => {
    const all = spenders.reduce((sum, it) => sum + it.spent, 0);
    const row = (/** @type {(typeof spenders)[number]} */ { name, bad, total, spent }) => {
      const part = all > 0 ? rounded((100 * spent) / all) : 0;
      return [name, share(part, percent(part)), number(bad), number(total)];
    };
    const list = shortTable(`by-${kind}`, ["Name", "Share of the cost", ">Bad", ">Of"], spenders, row, parameters);
    return spenders.length > 0 && card(`The cost to ${metric}, by ${kind}`, list);
  });

/** @param {SloId} id @param {URLSearchParams} parameters @returns {Page} */
export function incident(id, parameters) {
  const path = sloPath(id);
  const [heading, above, below, cost] = [h("span", { class: "controls" }), loading(), h("div"), h("div")];
  const [chartComplaint, costComplaint] = [h("div"), h("div")];
  /** @type {IncidentDetail} */
  let detail;
  /** @type {Summary | undefined} */
  let summary;
  const around = () => ({
    from: new Date(Date.parse(detail.began) - MARGIN_MS).toISOString(),
    to: detail.ended && new Date(Date.parse(detail.ended) + MARGIN_MS).toISOString(),
  });
  const chart = burndownCard(id, parameters, () => loadChart(), around);

  /** That of its first page, or else the first. @param {{ metric: string, window: string, target: number }[]} objectives */
  function indexAmong(objectives) {
    const { metric, window, target } = detail.alerts.find((it) => isPage(it) && it.labels.metric)?.labels ?? {};
    return Math.max(
      0,
      objectives.findIndex((it) => it.metric === metric && it.window === window && it.target === Number(target)),
    );
  }

  async function drawChart() {
    const [objectives, zoom] = [summary?.figures?.objectives, chart.zoomKey()];
    if (!objectives) return;
    /** @type {[{ objectives: Burndown[] }, Timeline]} */
    const [all, timeline] = await Promise.all([
      get(`${path}/burndown`, chart.times()),
      get(`${path}/timeline`, chart.times()),
    ]);
    const index = indexAmong(objectives);
    if (zoom === chart.zoomKey())
      await chart.draw(`Fleet: ${nameOf(objectives[index])}`, all.objectives.at(index), timeline);
  }
  const loadChart = () => attempt(chartComplaint, "The chart", drawChart());

  async function drawCost() {
    /** @type {{ slos: SloReport[] }} */
    const { slos } = await get("report", { ...id, from: detail.from, to: detail.ended && detail.to });
    const costs = slos[0]?.objectives ?? [];
    if (costs.length === 0) return fill(cost);
    fill(cost, costTable(costs, summary?.figures), pair(...spenderTables(costs[indexAmong(costs)], parameters)));
  }

  async function refresh() {
    [detail, summary] = await Promise.all([
      get(`${path}/incident`, { at: parameters.get("at") }),
      // The record outlives the SLO.
      get(`${path}/summary`).catch(() => undefined),
    ]);
    const [groupBy, { after, alerts }] = [summary?.groupBy ?? [], detail];
    const first = alerts.find(isPage)?.summary ?? "";
    const cluster = detail.clusters.length === 1 ? detail.clusters[0] : null;
    fill(heading, state(detail), h("a", { href: sloLink(id, "", { cluster }) }, "How it stands now"));
    fill(
      above,
      summary?.hubConnected === false &&
        notice("No hub is connected to the control plane, so this isn't kept up to date."),
      !detail.complete && notice("This incident is too large or too long for all of it to be shown."),
      notice(first),
      after &&
        !first.includes(after.text) &&
        notice(`It began after ${after.text} in ${after.cluster}, at ${after.time.slice(11, 19)} UTC.`),
      tiles(detail, groupBy),
      spread(detail, groupBy, parameters),
    );
    fill(below, pair(whoWasTold(detail, parameters), changeList(id, detail.changes, parameters)));
    await Promise.all([loadChart(), attempt(costComplaint, "The cost", drawCost())]);
  }

  const content = [above, below, chartComplaint, chart.element, costComplaint, cost];
  return { title: `Incident of ${id.name}`, element: frame(id, "incident", [heading], ...content), refresh };
}
