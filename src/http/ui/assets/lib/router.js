// Each view has a URL below /ui, and all that selects what it shows is in that URL.

/**
 * @typedef {object} Visit
 * @property {string} id The second part of the path: a jid, a minion or a stack.
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal Aborts when the user leaves the view.
 */

/** @typedef {(visit: Visit) => Promise<import("./dom.js").Child[]> | import("./dom.js").Child[]} View */

/** @param {Record<string, string | null | undefined>} query Empty values are left out. */
export function search(query) {
  const given = /** @type {[string, string][]} */ (Object.entries(query).filter(([, value]) => value));
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/**
 * A path with its values escaped: path`/v1/minions/${id}`.
 * @param {TemplateStringsArray} parts
 * @param {string[]} values
 */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** Shows the view of the current URL anew. */
export const reload = () => void dispatchEvent(new PopStateEvent("popstate"));

/** @param {string} url */
export function navigate(url) {
  if (url !== location.pathname + location.search) history.pushState(null, "", url);
  reload();
}

/**
 * Follows a plain click on a link into the console without loading the page again.
 * @param {MouseEvent} event
 */
export function followLink(event) {
  const href = event.target instanceof Element && event.target.closest("a")?.getAttribute("href");
  if (!href || !href.startsWith("/ui") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  navigate(href);
}
