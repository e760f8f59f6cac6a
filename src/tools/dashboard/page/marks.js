// The small pieces that the map, the lists and the details share.

import { html } from "./dom.js";
import { link, listing } from "./place.js";

/** @import {Envoy, Gateway, World} from "./types.js" */

const COLOURS = 6;
const TONES = new Map([
  ...["Programmed", "Ready", "serving", "accepted"].map((state) => /** @type {const} */ ([state, "good"])),
  ...["Pending", "Outdated", "Stopping", "starting", "recovering", "behind"].map(
    (state) => /** @type {const} */ ([state, "waiting"]),
  ),
]);

export const unknown = () => html("span", { class: "quiet" }, "–");

/** @param {string} state */
export const badge = (state) => html("span", { class: `badge ${TONES.get(state) ?? "bad"}` }, state);

/** @type {(number: number, noun: string) => string} */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @type {(part: number | null | undefined, whole: number | null | undefined) => HTMLElement} */
export const share = (part, whole) =>
  typeof part === "number" && typeof whole === "number"
    ? html("span", { class: (part < whole || whole === 0) && "short" }, part, "/", whole)
    : unknown();

/**
 * The class that gives a replica its colour.
 * @type {(world: World, replica: string | null) => string}
 */
export function colour(world, replica) {
  const index = world.replicas.findIndex(({ name }) => name === replica);
  return index < 0 ? "colour-none" : `colour-${index % COLOURS}`;
}

/** @type {(world: World, name: string | null) => HTMLElement} */
export const replica = (world, name) =>
  name ? html("span", { class: "named" }, html("i", { class: `dot ${colour(world, name)}` }), name) : unknown();

/** @type {(name: string, key?: string) => HTMLElement} */
export function gatewayLink(name, key = name) {
  const [namespace, rest] = name.split("/");
  const parts = [html("span", { class: "quiet" }, namespace, "/"), rest];
  return link({ gateway: name }, { class: "name", "data-key": key }, ...parts);
}

/** @type {(name: string | null, key: string) => HTMLElement} */
export const fleetLink = (name, key) =>
  name ? link(listing("", `fleet:${name}`), { "data-key": `fleet ${key}` }, name) : unknown();

/** @param {Gateway} gateway */
export function ports(gateway) {
  const all = gateway.ports.map(({ port, containerPort, state }) => {
    const unsettled = state !== "granted" && ` (${state})`;
    return html("span", { class: "port" }, port, html("span", { class: "quiet" }, ` → ${containerPort}`, unsettled));
  });
  return all.length ? html("span", { class: "ports" }, all) : unknown();
}

/** @type {(envoy: Envoy, gateway: string) => HTMLElement} */
export function acceptance(envoy, gateway) {
  if (envoy.rejections.some(({ name }) => name.startsWith(`${gateway}/`))) return badge("rejected");
  return envoy.server ? badge(envoy.behind.includes(gateway) ? "behind" : "accepted") : unknown();
}

/** @param {string | null} time */
export const moment = (time) =>
  time
    ? html("time", { datetime: time }, new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" }))
    : unknown();
