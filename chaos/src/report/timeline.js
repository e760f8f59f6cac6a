// Draws the report that is embedded in the page. Its text only ever becomes text nodes.

/**
 * @typedef {{route: ?number, port: ?number, address: ?number}} Recovery
 * @typedef {{fault: string, victim: string, began: number, healed: number, ended: number, recovery: Recovery}} Span
 * @typedef {{promise: string, observations: number, violations: number, examples: [number, string][]}} Verdict
 * @typedef {{fault: string, until: string, target: number, samples: number, missed: number, worst: ?number}} Timing
 * @typedef {{at: number, event: string} & Record<string, any>} Entry
 * @typedef {{name: string, height: number, draw: (top: number) => void}} Lane
 */

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {{scenario: string, seed: string, replay: string, verdicts: Verdict[], timings: Timing[], faults: Span[], events: Entry[]}} */
const report = JSON.parse(byId("data").textContent ?? "");
const COLOURS = ["#2f6fb5", "#2a8559", "#8757b8", "#a86a12", "#17838f", "#b04a86", "#657a1e", "#5560c9", "#8a5a44", "#5f6b76"];
const [ROW, PLOT, GAP, AXIS, LABELS] = [22, 84, 8, 22, 170];
const end = Math.max(1, report.events.at(-1)?.at ?? 0, ...report.faults.map((span) => span.ended));
/** @type {Map<string, string>} */
const colours = new Map();
/** Pixels for each second. */
let scale = 1;

/** @param {string} kind */
const events = (kind) => report.events.filter((entry) => entry.event === kind);

/** @param {?number} time */
const seconds = (time) => (time === null ? "never" : `${time.toFixed(2)} s`);

/** @param {string} replica */
function colour(replica) {
  if (!colours.has(replica)) colours.set(replica, COLOURS[colours.size % COLOURS.length]);
  return colours.get(replica) ?? "";
}

/**
 * @param {Element} parent
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {string} [text]
 */
function add(parent, tag, attributes, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.textContent = text;
  return parent.appendChild(element);
}

/**
 * @param {number} top
 * @param {number} from
 * @param {number} to
 * @param {string} fill
 * @param {string} details
 * @param {string} [label]
 */
function bar(top, from, to, fill, details, label = "") {
  const [x, width] = [from * scale, Math.max(2, (to - from) * scale)];
  add(add(byId("lanes"), "rect", { x, y: top, width, height: ROW, fill }), "title", {}, `${seconds(from)}: ${details}`);
  if (label && width > 6.5 * label.length + 6) add(byId("lanes"), "text", { x: x + 4, y: top + 15, class: "inside" }, label);
}

/**
 * Who held something, from each change to the next.
 * @param {string} name
 * @param {Entry[]} changes
 * @param {string} field
 * @returns {Lane}
 */
function tenure(name, changes, field) {
  const draw = (/** @type {number} */ top) =>
    changes.forEach((change, index) => {
      const replica = change[field]?.split("_")[0];
      if (replica) bar(top, change.at, changes[index + 1]?.at ?? end, colour(replica), change[field], replica);
    });
  return { name, height: ROW, draw };
}

/**
 * @param {string} name
 * @param {[number, string][]} marks
 * @param {string} fill
 * @returns {Lane}
 */
function ticks(name, marks, fill) {
  const draw = (/** @type {number} */ top) => marks.forEach(([at, text]) => bar(top, at, at, fill, text));
  return { name: `${name} (${marks.length})`, height: ROW, draw };
}

/**
 * @param {string} name
 * @param {{label: string, stroke: string, points: [number, number][]}[]} lines
 * @param {string} unit
 * @param {(value: number) => number} stretch
 * @returns {Lane}
 */
function plot(name, lines, unit, stretch) {
  const most = lines.flatMap((line) => line.points).reduce((most, [, value]) => Math.max(most, value), 1);
  const draw = (/** @type {number} */ top) => {
    const y = (/** @type {number} */ value) => top + PLOT * (1 - stretch(value) / stretch(most));
    for (const { label, stroke, points } of lines) {
      const path = points.map(([at, value]) => `${at * scale},${y(value)}`).join(" ");
      add(add(byId("lanes"), "polyline", { points: path, stroke, fill: "none", "stroke-width": 1.5 }), "title", {}, label);
    }
    for (const value of [0, most]) {
      const at = { x: LABELS - 6, y: y(value) + (value ? 10 : 0), "text-anchor": "end", opacity: 0.7 };
      add(byId("labels"), "text", at, `${Math.round(value)} ${unit}`);
    }
  };
  return { name, height: PLOT, draw };
}

/** @returns {Lane[]} */
function lanes() {
  const faults = (/** @type {number} */ top) =>
    report.faults.forEach(({ fault, victim, began, healed, ended, recovery }) => {
      const details = `${fault} ${victim}; route ${seconds(recovery.route)}, port ${seconds(recovery.port)}`;
      bar(top, began, ended, "#c4501b55", details);
      bar(top, began, healed, "#c4501b", details, fault);
    });
  const streams = [...Map.groupBy(events("stream"), (entry) => entry.envoy)];
  const latency = [["worst", "#c4501b"], ["median", "#2f6fb5"]].map(([label, stroke]) => ({
    label,
    stroke,
    points: events("latency").map((entry) => /** @type {[number, number]} */ ([entry.at, entry[`${label}_ms`]])),
  }));
  const memory = [...Map.groupBy(events("usage"), (entry) => entry.pid).values()].map((life) => ({
    label: life[0].replica,
    stroke: colour(life[0].replica),
    points: life.map((entry) => /** @type {[number, number]} */ ([entry.at, entry.memory_kib / 1024])),
  }));
  return [
    { name: "faults", height: ROW, draw: faults },
    tenure("leader", events("leader"), "holder"),
    ...streams.map(([envoy, changes]) => tenure(`stream of ${envoy}`, changes, "replica")),
    ticks("edits", events("edit").map((it) => [it.at, `${it.tenant}: ${it.change}`]), "#8888"),
    ticks("failed requests", events("failure").map((it) => [it.at, `${it.tenant} at ${it.envoy}: ${it.error}`]), "#d09000"),
    ticks("violations shown", report.verdicts.flatMap((verdict) => verdict.examples), "#d22"),
    plot("median, worst latency (log)", latency, "ms", Math.log1p),
    ...(memory.length ? [plot("replicas' memory", memory, "MiB", (value) => value)] : []),
  ];
}

function draw() {
  const [all, chart, labels] = [lanes(), byId("lanes"), byId("labels")];
  const height = all.reduce((sum, lane) => sum + lane.height + GAP, AXIS);
  labels.style.cssText = `width: ${LABELS}px; height: ${height}px`;
  const width = byId("scroller").clientWidth * 2 ** Number(/** @type {HTMLInputElement} */ (byId("zoom")).value);
  chart.style.cssText = `width: ${width}px; height: ${height}px`;
  scale = width / end;
  [chart, labels].forEach((svg) => svg.replaceChildren());
  const step = [1, 2, 5, 10, 30, 60, 120, 300, 600].find((step) => step * scale > 60) ?? 3600;
  for (let at = 0; at < end; at += step) {
    add(chart, "line", { x1: at * scale, x2: at * scale, y1: 0, y2: height, stroke: "#8884" });
    add(chart, "text", { x: at * scale + 3, y: 12 }, `${at} s`);
  }
  let top = AXIS;
  for (const lane of all) {
    add(labels, "text", { x: 0, y: top + lane.height / 2 + 4 }, lane.name);
    lane.draw(top);
    top += lane.height + GAP;
    add(chart, "line", { x1: 0, x2: width, y1: top - GAP / 2, y2: top - GAP / 2, stroke: "#8884" });
  }
}

/**
 * @param {string} id
 * @param {string[]} head
 * @param {(string | number)[][]} rows
 */
function table(id, head, rows) {
  const classes = new Map([["held", "good"], ["met", "good"], ["broken", "bad"], ["missed", "bad"], ["never", "bad"]]);
  for (const cells of rows.length ? [head, ...rows] : []) {
    const row = add(byId(id), "tr", {});
    cells.map(String).forEach((cell) => add(row, cells === head ? "th" : "td", { class: classes.get(cell) ?? "" }, cell));
  }
}

const broken = report.verdicts.filter((verdict) => verdict.violations).map((verdict) => verdict.promise);
const outcome = broken.length ? `broken: ${broken.join(", ")}` : "no promise broke";
document.title = `Berth under faults: ${report.scenario}, seed ${report.seed}`;
document.querySelector("h1")?.append(`${document.title}; ${outcome}`);
byId("replay").textContent = report.replay;
table(
  "verdicts",
  ["promise", "verdict", "observations", "violations"],
  report.verdicts.map((it) => [it.promise, it.violations ? "broken" : it.observations ? "held" : "not judged", it.observations, it.violations]),
);
for (const { promise, examples } of report.verdicts) {
  examples.forEach(([at, text]) => add(byId("examples"), "li", {}, `At ${seconds(at)}, ${promise}: ${text}`));
}
table(
  "timings",
  ["fault", "until", "samples", "worst", "target", "verdict"],
  report.timings.map((it) => [it.fault, it.until, it.samples, seconds(it.worst), `${it.target} s`, it.missed ? "missed" : "met"]),
);
table(
  "faults",
  ["at", "fault", "victim", "lasted", "route change", "new port", "new address"],
  report.faults.map(({ began, healed, fault, victim, recovery: { route, port, address } }) => [
    seconds(began), fault, victim, ...[healed - began, route, port, address].map(seconds),
  ]),
);
byId("zoom").addEventListener("input", draw);
addEventListener("resize", draw);
draw();
