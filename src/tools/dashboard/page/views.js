// The four lists: their rows, their columns, and what a search looks at.

import { html } from "./dom.js";
import { badge, fleetLink, gatewayLink, moment, ports, replica, share, unknown } from "./marks.js";

/** @import {Envoy, Fleet, Gateway, Problem, World} from "./types.js" */

/**
 * @template Row
 * @typedef {object} View
 * @property {string} id Its name in the address.
 * @property {string} noun
 * @property {(world: World) => Row[]} rows In the order that they have until a column is chosen.
 * @property {(row: Row) => Record<string, (string | number | null | undefined)[]>} fields What a search finds, by name.
 * @property {Column<Row>[]} columns
 */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row, world: World) => import("./dom.js").Child | import("./dom.js").Child[]} cell
 * @property {(row: Row, world: World) => string | number | null | undefined} [order]
 * @property {"number" | "prose" | "code"} [kind]
 */

/** @type {View<Gateway>} */
const gateways = {
  id: "",
  noun: "Gateway",
  rows: (world) => world.gateways.toSorted((a, b) => Math.sign(b.problems) - Math.sign(a.problems)),
  fields: (gateway) => ({
    name: [gateway.name],
    namespace: [gateway.name.split("/")[0]],
    class: [gateway.class],
    status: [gateway.state],
    fleet: [gateway.fleet, gateway.edge],
    address: gateway.addresses,
    host: gateway.listeners.map(({ hostname }) => hostname),
    port: gateway.ports.flatMap(({ port, containerPort }) => [port, port.split("/")[1], containerPort]),
  }),
  columns: [
    { title: "Gateway", cell: ({ name }) => gatewayLink(name), order: ({ name }) => name },
    { title: "Status", cell: ({ state }) => badge(state), order: ({ state }) => state },
    {
      title: "Problems",
      kind: "number",
      cell: ({ problems }) => (problems ? html("span", { class: "tally bad" }, problems) : unknown()),
      order: ({ problems }) => problems,
    },
    { title: "Address", kind: "code", cell: ({ addresses }) => addresses.join(", ") || unknown(), order: ({ addresses }) => addresses[0] },
    { title: "Ports", cell: ports, order: ({ ports }) => ports[0]?.containerPort },
    { title: "Fleet", cell: ({ fleet, name }) => fleetLink(fleet, name), order: ({ fleet }) => fleet },
    {
      title: "Accepted by",
      kind: "number",
      cell: ({ accepted, fleet }, world) => share(accepted, world.fleet.get(fleet ?? "")?.envoys),
      order: ({ accepted }) => accepted,
    },
  ],
};

/** @type {View<Problem>} */
const problems = {
  id: "problems",
  noun: "Problem",
  rows: (world) => world.problems,
  fields: ({ kind, name, gateway, reason, message }) => ({
    kind: [kind],
    name: [name],
    gateway: [gateway],
    reason: [reason],
    message: [message],
  }),
  columns: [
    { title: "Reason", cell: ({ reason }) => badge(reason), order: ({ reason }) => reason },
    { title: "Object", cell: ({ kind, name }) => [html("span", { class: "quiet" }, kind, " "), name], order: ({ name }) => name },
    { title: "Message", kind: "prose", cell: ({ message }) => message },
    {
      title: "Gateway",
      cell: ({ gateway, name, message }) => (gateway ? gatewayLink(gateway, `${gateway} ${name} ${message}`) : unknown()),
      order: ({ gateway }) => gateway,
    },
  ],
};

/** @param {Fleet} fleet */
const mode = ({ name }) => (name.includes("/") ? "dedicated" : name.endsWith(":edge") ? "edge" : "shared");

/** @type {View<Fleet>} */
const fleets = {
  id: "fleets",
  noun: "Fleet",
  rows: (world) => world.fleets,
  fields: ({ name, replicas }) => ({ fleet: [name], server: replicas }),
  columns: [
    { title: "Fleet", cell: ({ name }) => fleetLink(name, name), order: ({ name }) => name },
    { title: "Mode", cell: mode, order: mode },
    { title: "Gateways", kind: "number", cell: ({ gateways }) => gateways, order: ({ gateways }) => gateways },
    {
      title: "Unwell",
      kind: "number",
      cell: ({ name }, world) => world.troubled.get(name) ?? unknown(),
      order: ({ name }, world) => world.troubled.get(name) ?? 0,
    },
    { title: "Envoys ready", kind: "number", cell: ({ ready, envoys }) => share(ready, envoys), order: ({ ready }) => ready },
    { title: "Served by", cell: ({ replicas }, world) => (replicas.length ? replicas.map((name) => replica(world, name)) : unknown()) },
  ],
};

/** @param {Envoy} envoy */
function lastRejection({ lastRejection: last, rejections }) {
  if (!last) return unknown();
  const stands = rejections.some(({ kind, name }) => kind === last.kind && name === last.name);
  return html("span", { class: stands ? "short" : "quiet" }, moment(last.time), stands ? "" : ", since put right", `: ${last.kind} ${last.name}: ${last.cause}`);
}

/** @type {View<Envoy>} */
const envoys = {
  id: "envoys",
  noun: "Envoy",
  rows: (world) => world.envoys,
  fields: ({ name, fleet, node, state, owner, server }) => ({
    name: [name],
    fleet: [fleet],
    node: [node],
    status: [state],
    owner: [owner],
    server: [server],
  }),
  columns: [
    { title: "Envoy", cell: ({ name }) => html("span", { class: "name" }, name), order: ({ name }) => name },
    { title: "Status", cell: ({ state }) => badge(state), order: ({ state }) => state },
    { title: "Fleet", cell: ({ fleet, name }) => fleetLink(fleet, `${fleet}/${name}`), order: ({ fleet }) => fleet },
    { title: "Owner", cell: ({ owner }, world) => replica(world, owner), order: ({ owner }) => owner },
    { title: "Server", cell: ({ server }, world) => replica(world, server), order: ({ server }) => server },
    { title: "Connected", cell: ({ connected }) => moment(connected), order: ({ connected }) => connected },
    {
      title: "Accepted",
      kind: "number",
      cell: ({ server, fleet, behind }, world) => {
        const all = world.fleet.get(fleet)?.gateways;
        return server && all ? share(all - behind.length, all) : unknown();
      },
      order: ({ behind }) => -behind.length,
    },
    { title: "Last rejection", kind: "prose", cell: lastRejection, order: ({ lastRejection }) => lastRejection?.time },
  ],
};

/** @type {View<any>[]} */
export const VIEWS = [gateways, problems, fleets, envoys];
