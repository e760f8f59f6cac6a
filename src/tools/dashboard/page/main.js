// Polls the overview, listens to the reader, and redraws the page after either.

import { drawDetail, loadResources } from "./detail.js";
import { byId, focus, html, say, show } from "./dom.js";
import { drawMap } from "./map.js";
import { address, here } from "./place.js";
import { drawTable } from "./table.js";

/** @import {Overview, World} from "./types.js" */

const POLL_MS = 1500;
const PATIENCE_MS = 30_000;
const THEMES = ["system", "light", "dark"];

const search = /** @type {HTMLInputElement} */ (byId("search"));
const dialog = /** @type {HTMLDialogElement} */ (byId("detail"));

/** @type {World | undefined} */
let world;
let tag = "";
/** @type {Date | undefined} */
let lastHeard;

/** @type {(overview: Overview) => World} */
function index(overview) {
  const unwell = overview.gateways.filter(({ problems }) => problems);
  const troubled = [...Map.groupBy(unwell.flatMap(({ fleet, edge }) => [fleet, edge]), (fleet) => fleet ?? "")];
  return {
    ...overview,
    fleet: new Map(overview.fleets.map((fleet) => [fleet.name, fleet])),
    envoysOf: Map.groupBy(overview.envoys, ({ fleet }) => fleet),
    troubled: new Map(troubled.map(([fleet, { length }]) => [fleet, length])),
  };
}

function draw() {
  if (!world) return;
  const place = here();
  const { cluster, namespace } = world.title;
  if (search.value !== place.search) search.value = place.search;
  document.title = `${world.problems.length ? `(${world.problems.length}) ` : ""}Berth · ${cluster}`;
  say("scope", `${cluster} · ${namespace ? `namespace ${namespace}` : "all namespaces"}`);
  const grave = world.problems.filter(({ kind }) => kind === "Berth");
  show("notes", [
    ...grave.map(({ message }) => html("p", { class: "banner bad" }, message, ".")),
    ...world.notes.map((note) => html("p", { class: "banner" }, note)),
  ]);
  drawMap(world);
  drawTable(world, place);
  drawDetail(world, place.gateway);
}

async function refresh() {
  const options = { headers: { "if-none-match": tag }, signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch("overview", options).catch(() => {
    throw new Error("berth dashboard does not answer");
  });
  if (response.status === 304) return;
  if (!response.ok) throw new Error((await response.text()).trim().replace(/\.$/, ""));
  world = index(await response.json());
  tag = response.headers.get("etag") ?? "";
  draw();
}

/** A hidden page asks for nothing, so a forgotten tab costs the replicas nothing. */
async function poll() {
  if (!document.hidden || !world) {
    const failure = await refresh().then(() => "", (error) => `${error.message}`);
    if (!failure) lastHeard = new Date();
    const since = lastHeard ? `This is how things stood at ${lastHeard.toLocaleTimeString()}` : "Nothing has been read yet";
    show("trouble", [failure !== "" && html("p", { class: "banner bad" }, `${since}: ${failure}.`)]);
    say("pulse", failure ? "Out of date" : "Live");
    byId("pulse").className = `badge ${failure ? "bad" : "good"}`;
  }
  setTimeout(poll, POLL_MS);
}

/** @param {string} theme */
function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  say("theme", `Theme: ${theme}`);
}

/**
 * Without an entry in the history.
 * @param {Partial<import("./place.js").Place>} changes
 */
function move(changes) {
  history.replaceState(null, "", address(changes));
  draw();
}

addEventListener("hashchange", draw);
search.addEventListener("input", () => move({ search: search.value, page: "" }));
byId("load").addEventListener("click", loadResources);
byId("close").addEventListener("click", () => dialog.close());
dialog.addEventListener("click", (event) => {
  if (event.target === dialog && event.clientX < dialog.getBoundingClientRect().left) dialog.close();
});
dialog.addEventListener("close", () => {
  const { gateway } = here();
  if (dialog.open || !gateway) return;
  move({ gateway: "" });
  focus(gateway, byId("rows"));
});
byId("theme").addEventListener("click", () => {
  const next = THEMES[(THEMES.indexOf(document.documentElement.dataset.theme ?? "") + 1) % THEMES.length];
  setTheme(next);
  localStorage.setItem("theme", next);
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search && !dialog.open && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});

poll();
setTheme(THEMES.find((theme) => theme === localStorage.getItem("theme")) ?? THEMES[0]);
