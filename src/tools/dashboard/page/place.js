// Where the reader is. It is kept in the address, so that links, reloading and the back button all work.

import { html } from "./dom.js";

/** @typedef {{view: string, search: string, sort: string, page: string, gateway: string}} Place */

/** @type {Place} */
const START = { view: "", search: "", sort: "", page: "", gateway: "" };

/** @returns {Place} */
export const here = () => ({ ...START, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });

/** @param {Partial<Place>} changes */
export function address(changes) {
  const entries = Object.entries({ ...here(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`;
}

/** @type {(changes: Partial<Place>, attributes: import("./dom.js").Attributes, ...children: import("./dom.js").Child[]) => HTMLElement} */
export const link = (changes, attributes, ...children) =>
  html("a", { href: address(changes), ...attributes }, ...children);

/** @type {(view: string, search: string) => Place} */
export const listing = (view, search) => ({ ...START, view, search });
