// Each view has a URL under /ui. Its filters and its page are in that URL too.
//
// All code writes paths as the gateway has them, such as /ui/jobs. A proxy's prefix is added where one leaves the code.

/**
 * @typedef {object} Visit
 * @property {string} id The second part of the path: a jid, a minion or a stack.
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal Aborts when the user leaves the view.
 */

/** @typedef {(visit: Visit) => Promise<import("./dom.js").Child[]> | import("./dom.js").Child[]} View */

const PREFIX = new URL("../../..", import.meta.url).pathname.slice(0, -1);

/** @param {string} url */
export const withPrefix = (url) => (url.startsWith("/") ? PREFIX + url : url);

/** The path of the view that is shown. */
export const here = () => location.pathname.slice(PREFIX.length);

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

/** Draws the view of the current URL again. */
export const reload = () => void dispatchEvent(new PopStateEvent("popstate"));

/** Tells this entry of the browser's history from every other, so that Back finds what was left there. */
export function entryKey() {
  if (!history.state?.key) history.replaceState({ key: crypto.getRandomValues(new Uint32Array(2)).join("-") }, "");
  return /** @type {string} */ (history.state.key);
}

/** @param {string} url */
export function navigate(url) {
  if (url !== here() + location.search) history.pushState(null, "", withPrefix(url));
  reload();
}

/**
 * Puts a filter that the view applies by itself into its URL.
 * @param {Record<string, string>} values
 */
export function noteInUrl(values) {
  const query = search({ ...Object.fromEntries(new URLSearchParams(location.search)), ...values });
  history.replaceState(history.state, "", location.pathname + query);
}

/**
 * Follows a plain click on a link into the console without loading the page again.
 * @param {MouseEvent} event
 */
export function followLink(event) {
  const href = event.target instanceof Element && event.target.closest("a")?.getAttribute("href");
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (!href || !href.startsWith(withPrefix("/ui")) || !isPlain) return;
  event.preventDefault();
  navigate(href.slice(PREFIX.length));
}
