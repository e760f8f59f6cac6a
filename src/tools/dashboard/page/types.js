// The JSON of `src/inspect/overview.rs`, for the type checker. The page does not load this file.

/**
 * @typedef {{kind: string, name: string, gateway?: string, reason: string, message: string}} Problem
 * @typedef {{name: string, leader: boolean, state: string, onRing: boolean | null, version: string | null,
 *   envoys: number | null, fleets: number | null}} Replica
 * @typedef {{name: string, gateways: number, envoys: number | null, ready: number | null, replicas: string[]}} Fleet
 * @typedef {{kind: string, name: string, cause: string}} Rejection
 * @typedef {{name: string, fleet: string, node: string | null, state: string, owner: string | null,
 *   server: string | null, connected: string | null, behind: string[], rejections: Rejection[],
 *   lastRejection: (Rejection & {time: string}) | null}} Envoy
 * @typedef {{port: string, containerPort: number, state: string}} Port
 * @typedef {{name: string, protocol: string, port: number, hostname: string | null, routes: number}} Listener
 * @typedef {{name: string, class: string, state: string, addresses: string[], fleet: string | null, edge?: string,
 *   ports: Port[], listeners: Listener[], accepted: number | null, problems: number}} Gateway
 * @typedef {{title: {cluster: string, namespace: string | null}, problems: Problem[], notes: string[],
 *   replicas: Replica[], fleets: Fleet[], envoys: Envoy[], gateways: Gateway[]}} Overview
 * @typedef {{served: boolean, resources: {kind: string, name: string, version: string, resource: unknown}[]}} Config
 */

/**
 * An overview with its lookups. `troubled` counts each fleet's Gateways that have a problem.
 * @typedef {Overview & {fleet: Map<string, Fleet>, envoysOf: Map<string, Envoy[]>, troubled: Map<string, number>}} World
 */

export {};
