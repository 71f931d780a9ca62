// Draws the burn-down and the burn rate on one time axis, with what happened meanwhile.

import { h } from "./dom.js";

const DASHES = ["dot", "dash", "dashdot", "longdash", "longdashdot"];

/** @type {Promise<unknown> | undefined} */
let library;

/** It is large, and only the pages with a chart need it. */
export function loadLibrary() {
  library ??= new Promise((resolve, reject) => {
    const error = () => {
      library = undefined;
      reject(new Error("the chart library can't be loaded"));
    };
    document.head.append(h("script", { src: import.meta.resolve("./plotly.js"), load: resolve, error }));
  });
  return library;
}

/** Plotly reads tags in any text. @param {string} text */
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const colour = (/** @type {string} */ name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** It starts with the first events, because nothing is known of the time before.
 * @param {string} name @param {Point[]} all @param {object} line */
function course(name, all, line) {
  const points = all.slice(Math.max(0, all.findIndex((point) => point.burnRate !== undefined) - 1));
  const [x, y] = [points.map((point) => point.time), points.map((point) => point.budgetRemaining)];
  return { name: plain(name), x, y, mode: "lines", line, hovertemplate: "%{y} left" };
}

/** The rows of the strip between the charts, from the bottom. @type {Record<string, [number, string, string]>} */
const MARKS = {
  Exclusion: [0, "square", "muted"],
  Edit: [0, "diamond", "text"],
  Mark: [1, "star", "line-1"],
  Rollout: [1, "circle", "line-0"],
  Incident: [2, "triangle-up", "breached"],
};

/** Each event has its place on the axis, its text, and any time that a click needs.
 * @param {string} name @param {[string, string, string?][]} events */
function marks(name, events) {
  const [row, symbol, tone] = MARKS[name];
  return {
    name,
    x: events.map(([time]) => time),
    y: events.map(() => row),
    text: events.map(([, text]) => plain(text)),
    customdata: events.map(([, , began]) => began),
    yaxis: "y3",
    mode: "markers",
    marker: { symbol, size: 10, color: colour(tone) },
    cliponaxis: false,
    hoverinfo: "text",
  };
}

/** @param {string} tone @param {string} x0 @param {string} x1 */
const shade = (tone, x0, x1) => ({
  type: "rect",
  yref: "paper",
  x0,
  x1,
  y0: 0,
  y1: 1,
  fillcolor: colour(tone),
  opacity: 0.14,
  line: { width: 0 },
  layer: "below",
});

/** A zoomed chart doesn't reach down to an empty budget, so that a small loss shows.
 * @param {HTMLElement} element @param {string} place @param {Burndown} burndown @param {Timeline} timeline
 * @param {string} zoom tells one zoom from another, and is empty for the whole window */
export async function plot(element, place, { points, spenders }, timeline, zoom) {
  const times = points.map((point) => Date.parse(point.time));
  const [start, end] = [times[0], times[times.length - 1]];
  const iso = (/** @type {number} */ time) => new Date(Math.min(end, Math.max(start, time))).toISOString();
  const inside = (/** @type {string} */ time) => iso(Date.parse(time));
  // The timeline is that of the SLO's longest window.
  const lastsInto = (/** @type {string | undefined} */ until) => !until || Date.parse(until) >= start;
  const incidents = timeline.incidents.filter((it) => lastsInto(it.ended));
  const changes = timeline.changes.filter((it) => lastsInto(it.time));
  const exclusions = timeline.exclusions.filter((it) => lastsInto(it.to));
  const rates = points.slice(1).map((point) => point.burnRate ?? null);
  const clusters = spenders.length > 1 ? spenders.filter((spender) => spender.points.length > 0) : [];
  const traces = [
    {
      ...course(place, points, { color: colour("accent"), width: 3 }),
      fill: zoom ? "none" : "tozeroy",
      fillcolor: colour("wash"),
    },
    ...clusters.map((it, at) =>
      course(it.cluster, it.points, { color: colour(`line-${at}`), width: 1.75, dash: DASHES[at] }),
    ),
    {
      name: "Burn rate",
      type: "bar",
      x: rates.map((_, at) => iso((times[at] + times[at + 1]) / 2)),
      y: rates,
      width: rates.map((_, at) => times[at + 1] - times[at]),
      yaxis: "y2",
      marker: { color: rates.map((rate) => colour(rate !== null && rate > 1 ? "burning" : "line-0")) },
      showlegend: false,
      hovertemplate: "%{y}",
    },
    marks(
      "Incident",
      incidents.map((it) => [inside(it.began), `An incident began in ${it.clusters[0] ?? "the fleet"}`, it.began]),
    ),
    ...["Rollout", "Edit", "Mark"].map((name) =>
      marks(
        name,
        changes
          .filter((it) => it.kind === name.toLowerCase())
          .map((it) => [inside(it.time), `${it.text} in ${it.cluster}`]),
      ),
    ),
    marks(
      "Exclusion",
      exclusions.map((it) => [inside(it.from), `Left out of the budget until ${it.to}`]),
    ),
  ];
  const spans = [
    ...incidents.map((it) => shade("breached", inside(it.began), it.ended ? inside(it.ended) : iso(end))),
    ...exclusions.map((it) => shade("muted", inside(it.from), inside(it.to))),
  ];
  const allowed = {
    type: "line",
    xref: "paper",
    yref: "y2",
    x0: 0,
    x1: 1,
    y0: 1,
    y1: 1,
    line: { color: colour("muted"), width: 1, dash: "dot" },
  };
  const axis = { gridcolor: colour("border"), zerolinecolor: colour("muted"), fixedrange: true, rangemode: "tozero" };
  const layout = {
    margin: { t: 30, r: 12, b: 44, l: 68 },
    font: { family: getComputedStyle(element).fontFamily, color: colour("muted"), size: 12 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("surface"), bordercolor: colour("border"), font: { color: colour("text") } },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    // What was hidden in the legend stays so after a refresh.
    uirevision: "same",
    xaxis: {
      type: "date",
      anchor: "y2",
      range: [iso(start), iso(end)],
      uirevision: zoom,
      gridcolor: colour("border"),
    },
    yaxis: {
      ...axis,
      rangemode: zoom ? "normal" : "tozero",
      domain: [0.42, 1],
      ticksuffix: "%",
      title: { text: "Budget left" },
    },
    yaxis2: { ...axis, domain: [0, 0.24], ticksuffix: "×", title: { text: "Burn rate" } },
    yaxis3: { domain: [0.26, 0.4], range: [-0.6, 2.6], visible: false, fixedrange: true },
    shapes: [...spans, allowed],
  };
  await Plotly.react(element, traces, layout, {
    displayModeBar: false,
    responsive: true,
    showTips: false,
    doubleClick: "autosize",
  });
}
