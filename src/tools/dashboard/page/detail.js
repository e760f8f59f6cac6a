// One Gateway in; a panel with its problems, listeners and Envoys, and its resources on request, out.

import { byId, html, say, show } from "./dom.js";
import { acceptance, badge, fleetLink, ports, replica, unknown } from "./marks.js";

/** @import {Config, Gateway, World} from "./types.js" */
/** @import {Child} from "./dom.js" */

const MOST_ROWS = 200;

/** The Gateway that the panel is about, so that a late answer for another is dropped. */
let subject = "";

/** @type {(world: World, name: string) => void} */
export function drawDetail(world, name) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("detail"));
  if (name !== subject) show("resources", []);
  subject = name;
  if (!name) return dialog.close();
  const gateway = world.gateways.find((each) => each.name === name);
  say("detail-title", name);
  show("facts", gateway ? facts(world, gateway) : [html("p", { class: "quiet" }, "There is no such Gateway.")]);
  byId("load").toggleAttribute("disabled", !gateway);
  if (!dialog.open) dialog.showModal();
}

/** @type {(title: string, total: number, content: HTMLElement) => HTMLElement | false} */
const section = (title, total, content) =>
  total > 0 &&
  html("section", {}, html("h3", {}, title), content, total > MOST_ROWS && html("p", { class: "quiet" }, "And ", total - MOST_ROWS, " more."));

/** @type {(title: string, headings: string[], rows: Child[][]) => HTMLElement | false} */
function table(title, headings, rows) {
  const head = html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading)));
  const body = rows.slice(0, MOST_ROWS).map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell ?? unknown()))));
  return section(title, rows.length, html("div", { class: "scroll" }, html("table", {}, html("thead", {}, head), html("tbody", {}, body))));
}

/** @type {(world: World, gateway: Gateway) => (HTMLElement | false)[]} */
function facts(world, gateway) {
  const { name, listeners } = gateway;
  /** @type {[string, Child][]} */
  const terms = [
    ["Status", badge(gateway.state)],
    ["Class", gateway.class],
    ["Address", gateway.addresses.length ? html("span", { class: "code" }, gateway.addresses.join(", ")) : unknown()],
    ["Ports", ports(gateway)],
    ["Fleet", fleetLink(gateway.fleet, name)],
  ];
  if (gateway.edge) terms.push(["Edge", fleetLink(gateway.edge, `${name} edge`)]);
  const problems = world.problems.filter((problem) => problem.gateway === name);
  const told = problems.slice(0, MOST_ROWS).map(({ reason, kind, name, message }) =>
    html("li", {}, badge(reason), html("span", { class: "quiet" }, ` ${kind} ${name}`), html("p", {}, message)),
  );
  const envoys = [gateway.edge, gateway.fleet].flatMap((fleet) => world.envoysOf.get(fleet ?? "") ?? []);
  return [
    html("dl", {}, terms.flatMap(([term, value]) => [html("dt", {}, term), html("dd", {}, value)])),
    section("Problems", problems.length, html("ul", { class: "problems" }, told)),
    table(
      "Listeners",
      ["Name", "Protocol", "Port", "Hostname", "Routes"],
      listeners.map(({ name, protocol, port, hostname, routes }) => [name, protocol, `${port}`, hostname, routes]),
    ),
    table(
      "Envoys",
      ["Name", "Status", "Node", "Replica", "Configuration"],
      envoys.map((envoy) => [envoy.name, badge(envoy.state), envoy.node, replica(world, envoy.server), acceptance(envoy, name)]),
    ),
  ];
}

export async function loadResources() {
  const name = subject;
  show("resources", [html("p", { class: "quiet" }, "Reading…")]);
  const drawn = await resources(name).catch((error) => [html("p", { class: "short" }, `They cannot be read: ${error.message}.`)]);
  if (name === subject) show("resources", drawn);
}

/** @param {string} gateway */
async function resources(gateway) {
  const response = await fetch(`config/${gateway}`);
  if (!response.ok) throw new Error(await response.text());
  /** @type {Config} */
  const config = await response.json();
  const drawn = config.resources.map(({ kind, name, resource }) => {
    const details = html("details", {}, html("summary", {}, html("span", { class: "kind" }, kind), name));
    const print = () => details.append(html("pre", { tabindex: 0 }, JSON.stringify(resource, null, 2)));
    details.addEventListener("toggle", print, { once: true });
    return details;
  });
  const note = config.served ? "Keys are redacted." : "No Envoy of its fleet is connected, so this is what one would be sent.";
  return [html("p", { class: "quiet" }, note), ...drawn];
}
