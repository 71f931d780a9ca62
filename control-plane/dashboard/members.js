// The member clusters, those that need someone first.

import { get } from "./api.js";
import { empty, fill, h, loading, matches, notice, remember, searchBox, shortTable } from "./dom.js";
import { badge, counted, number, rank, relative, secondsSince, when } from "./words.js";

/** The hub reports every five. */
const STALE_SECONDS = 15;
const FIRST_ROWS = 50;

/** @type {Record<string, [State, string]>} */
const CONNECTIONS = {
  Connected: ["Healthy", "Connected"],
  Disconnected: ["Breached", "Disconnected"],
  NeverConnected: ["NoData", "Never connected"],
  HubNotReady: ["NoData", "Hub not ready"],
  Suspended: ["Silent", "Suspended"],
  Retired: ["Waiting", "Retired"],
};

/** @param {Member} member @returns {[State, string]} */
const connection = (member) => CONNECTIONS[member.connection] ?? ["NoData", member.connection];

/** @param {Member} member */
function certificate({ certificateExpiry: expiry }) {
  if (!expiry) return "–";
  return secondsSince(expiry) > 0
    ? badge("Breached", `Expired ${relative(expiry)}`)
    : h("span", {}, "Expires ", when(expiry));
}

/** @param {URLSearchParams} parameters @returns {Page} */
export function members(parameters) {
  /** @type {{ reported?: string, items: Member[] } | undefined} */
  let list;
  const summary = h("p", { class: "muted" });
  const content = loading();

  function draw() {
    if (!list) return;
    const { reported, items } = list;
    if (!reported) return fill(content, empty("The hub has not reported its members", "It may be down, or starting."));
    if (items.length === 0)
      return fill(content, empty("There are no members yet", "Add one with ", h("code", {}, "kubectl nb join NAME")));
    const isOld = secondsSince(reported) > STALE_SECONDS;
    const connected = items.filter((member) => member.connection === "Connected").length;
    summary.textContent = `${number(connected)} of ${counted(items.length, "cluster")} ${isOld ? "were " : ""}connected`;
    const found = items
      .filter((it) => matches([it.name, it.fleet, connection(it)[1], it.agentVersion].join(" "), parameters.get("q")))
      .sort((a, b) => rank(connection(a)[0]) - rank(connection(b)[0]));
    const row = (/** @type {Member} */ it) => [
      h("a", { href: `#/?cluster=${encodeURIComponent(it.name)}` }, it.name),
      it.fleet,
      isOld ? badge("NoData", `Was: ${connection(it)[1]}`) : badge(...connection(it)),
      when(it.since),
      it.agentVersion ?? "–",
      certificate(it),
    ];
    const headings = ["Cluster", "Fleet", "Connection", "Since", "Agent version", "Certificate"];
    fill(
      content,
      isOld && notice(`This is stale: the hub last reported ${relative(reported)}.`),
      found.length > 0
        ? h("div", { class: "card" }, shortTable("members", headings, found, row, parameters, FIRST_ROWS))
        : empty("No member matches"),
    );
  }

  const search = searchBox("search", "Search members ( / )", parameters.get("q"), (q) => {
    remember(parameters, { q });
    draw();
  });
  const controls = h("div", { class: "controls", role: "search" }, search);
  const refresh = async () => {
    list = await get("members");
    draw();
  };
  return { title: "Members", element: h("div", {}, h("h1", {}, "Members"), summary, controls, content), refresh };
}
