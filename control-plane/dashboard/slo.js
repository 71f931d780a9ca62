// One SLO, in the fleet or in one cluster. Its present state is drawn first, and its past when that has come.

import { alertsIn, isFiring, openAlerts } from "./alerts.js";
import { get, sloPath } from "./api.js";
import { burnRates, clusterList, dependencyList, groupList, pace, partList, stats } from "./budget.js";
import { burndownCard } from "./charts.js";
import { attempt, card, chooser, empty, fill, h, loading, notice, pair } from "./dom.js";
import { frame, sloLink } from "./frame.js";
import { gate } from "./gate.js";
import { graph } from "./graph.js";
import { changeList, incidentList } from "./timeline.js";
import { badge, counted, isStale, nameOf, number, percent, relative, STATES, some, stateOf, worstOf } from "./words.js";

/** @type {Timeline} */
const NO_EVENTS = { incidents: [], changes: [], exclusions: [], overrides: [], complete: true };

/** The state of what the page shows, then that of the fleet's worst clusters if it is worse, and what is firing.
 * @param {State} own @param {Cell[]} cells @param {OpenAlert[]} open */
function states(own, cells, open) {
  const ofClusters = cells.map((it) => stateOf(it.state?.health, it.reporting));
  const worst = worstOf([own, ...ofClusters]);
  const where = counted(ofClusters.filter((it) => it === worst).length, "cluster");
  const firing = open.filter(isFiring).length;
  return [
    worst === own ? badge(own) : badge(worst, `${STATES[worst].word} in ${where}`),
    firing > 0 && badge("Breached", `${number(firing)} firing`),
  ];
}

/** @param {SloId} id @param {Figures} figures */
const ownership = (id, { team, tier, runbook }) => [
  team && h("a", { href: `#/?${new URLSearchParams({ team })}` }, `Team ${team}`),
  tier && h("span", { class: "muted" }, `Tier ${tier}`),
  runbook && /^https?:\/\//i.test(runbook) && h("a", { href: runbook, rel: "noreferrer" }, "Runbook"),
  h("a", { href: `#/reports?${new URLSearchParams(id)}` }, "Report"),
];

/** The objective that a cell of the overview shows. @param {Objective[]} objectives */
function leastLeft(objectives) {
  const left = objectives.map((it) => it.budgetRemaining ?? it.range?.worst.budgetRemaining ?? Infinity);
  return Math.max(0, left.indexOf(Math.min(...left)));
}

/** @param {Summary} summary @param {string | null} cluster @param {boolean} isOld @param {Objective | undefined} objective */
function notices({ hubConnected, figures = {}, cells, diverged }, cluster, isOld, objective) {
  const { message, lastEvaluation, lag, backfill, alerts, warnings = [] } = figures;
  const isAway = hubConnected && cells.some((it) => it.cluster === cluster && !it.reporting);
  const texts = [
    !hubConnected && "No hub is connected to the control plane, so nothing is evaluated and nobody is paged from here.",
    isOld && lastEvaluation && `These figures are stale: the last evaluation was ${relative(lastEvaluation)}.`,
    isAway && `${cluster} is not reporting, so nothing here is live.`,
    !cluster &&
      diverged.length > 0 &&
      `The fleet's figures leave out what runs other queries: ${some(diverged)}. Each cluster's own page has its figures.`,
    message,
    alerts?.warning,
    lag && `Samples reach the data source ${lag} late. Values and burn rates end that long ago.`,
    backfill && `The past is still being read: ${percent(backfill.progress)} so far. ${backfill.message ?? ""}`,
    alerts?.silence && `Silenced by ${alerts.silence.by}; that ends ${relative(alerts.silence.until)}.`,
    ...warnings,
    ...(objective?.warnings ?? []).filter((warning) => !message?.includes(warning)),
    objective?.range && "The chart, the burn rates and the shares below count only the events that were certainly bad.",
  ];
  return texts.map((text) => text && notice(text));
}

/** @param {SloId} id @param {URLSearchParams} parameters @returns {Page} */
export function slo(id, parameters) {
  const [path, cluster] = [sloPath(id), parameters.get("cluster")];
  /** It is picked once, so that the page doesn't change objectives while someone reads it. */
  let shownKey = parameters.get("objective");
  const link = (/** @type {Record<string, string>} */ changes) =>
    sloLink(id, "", { ...Object.fromEntries(parameters), ...changes });
  const [state, place] = [h("span", { class: "controls" }), h("span")];
  const [above, below, complaints] = [loading(), h("div"), [h("div"), h("div")]];
  const chart = burndownCard(id, parameters, () => loadPast());
  /** @type {{ summary: Summary, dag: Dag } | undefined} */
  let present;
  /** @type {Timeline | undefined} */
  let timeline;
  /** Whatever the zoom. @type {Incident | undefined} */
  let ongoing;
  /** The clusters in the chooser. */
  let offered = "";
  /** @type {Burndown[]} */
  let burndowns = [];

  /** Returns the index of the objective that it shows. @param {NonNullable<typeof present>} present */
  function draw({ summary, dag }) {
    const { figures = {}, cells, groupBy } = summary;
    const objectives = figures.objectives ?? [];
    const keys = objectives.map((it) => `${it.metric}-${it.target}-${it.window}`);
    const index = keys.includes(shownKey ?? "") ? keys.indexOf(shownKey ?? "") : leastLeft(objectives);
    shownKey = keys[index] ?? shownKey;
    const objective = objectives.at(index);
    const open = alertsIn(cluster, summary.openAlerts);
    const isOld = figures.stale || !summary.hubConnected || isStale(figures.lastEvaluation, dag.intervalSeconds);
    const isLive = !isOld && cells.some((it) => it.reporting && (!cluster || it.cluster === cluster));

    const reporting = `${number(cells.filter((it) => it.reporting).length)} of ${counted(cells.length, "cluster")} reporting`;
    const badges = states(stateOf(figures.health, isLive), cluster ? [] : cells, open);
    fill(state, ...badges, h("span", { class: "muted" }, reporting), ...ownership(id, figures));
    const names = cells.map((it) => it.cluster);
    if (names.join() !== offered && !place.contains(document.activeElement)) {
      offered = names.join();
      fill(
        place,
        chooser("cluster", "The whole fleet", names, cluster, (cluster) => location.assign(link({ cluster }))),
      );
    }
    const tabs = objectives.map((it, at) =>
      h(
        "a",
        { id: `objective-${at}`, href: link({ objective: keys[at] }), "aria-current": String(at === index) },
        `${nameOf(it)} `,
        pace(it),
      ),
    );
    fill(
      above,
      ongoing &&
        h(
          "p",
          { class: "notice urgent" },
          h(
            "a",
            { href: sloLink(id, "incident", { at: ongoing.began }) },
            `An incident began ${relative(ongoing.began)} →`,
          ),
        ),
      ...notices(summary, cluster, isOld, objective),
      openAlerts(open, groupBy, parameters),
      tabs.length > 0 && h("nav", { class: "tabs", "aria-label": "Objectives" }, ...tabs),
      objective && h("div", { class: !isLive && "outdated" }, stats(objective, figures.excluded)),
      !figures.health &&
        empty("It has no current evaluation", "That takes a connected hub, and an agent in one of its clusters."),
      figures.health &&
        !objective &&
        empty("It has no budget", "Add an entry to the DAG's ", h("code", {}, "sloTargets"), "."),
    );
    const spenders = burndowns.at(index)?.spenders ?? [];
    const clusters = !cluster && clusterList(summary, spenders, (cluster) => link({ cluster }), parameters);
    fill(
      below,
      pair((objective && partList(id, objective)) || clusters, objective && burnRates(objective)),
      pair(groupList(figures.groups ?? { count: 0 }, index, parameters), dependencyList(id, figures)),
      gate(figures, isLive, cluster, timeline?.overrides),
      timeline && pair(incidentList(id, timeline.incidents, parameters), changeList(id, timeline.changes, parameters)),
      card("DAG", graph(dag.nodes, figures, open)),
    );
    return index;
  }

  async function loadPast() {
    const [view, zoom] = [{ cluster, ...chart.times() }, chart.zoomKey()];
    const isWanted = () => zoom === chart.zoomKey();
    /** @type {Promise<Timeline>} */
    const zoomed = get(`${path}/timeline`, view);
    /** @type {Promise<Timeline>} */
    const whole = view.from || view.to ? get(`${path}/timeline`, { cluster }) : zoomed;
    const events = Promise.all([zoomed, whole]).then(([answer, { incidents }]) => {
      if (!present || !isWanted()) return;
      [timeline, ongoing] = [answer, incidents.find((it) => !it.ended)];
      draw(present);
    });
    const course = get(`${path}/burndown`, view).then(
      async (/** @type {{ objectives: Burndown[] }} */ { objectives }) => {
        await events.catch(() => {});
        if (!present?.summary.figures?.objectives || !isWanted()) return;
        // Without a hub there is no burn-down, and the last one is better than none.
        if (objectives.length > 0) burndowns = objectives;
        await chart.draw(cluster ?? "Fleet", burndowns.at(draw(present)), timeline ?? NO_EVENTS);
      },
    );
    await Promise.all([
      attempt(complaints[0], "The incidents and the changes", events),
      attempt(complaints[1], "The chart", course),
    ]);
  }

  async function refresh() {
    /** @type {[Summary, Dag]} */
    const [summary, dag] = await Promise.all([get(`${path}/summary`, { cluster }), get(`${path}/graph`, { cluster })]);
    present = { summary, dag };
    draw(present);
    await loadPast();
  }

  return {
    title: id.name,
    element: frame(id, "", [state, place], above, ...complaints, chart.element, below),
    refresh,
  };
}
