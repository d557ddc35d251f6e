// What a route gives, kept up to date.

import { get } from "./api.js";
import { fill } from "./dom.js";
import { writeJson } from "./json.js";
import { failure, pager, slot } from "./parts.js";
import { search } from "./router.js";
import { poll } from "./stream.js";

export const PAGE_SIZE = "50";

/**
 * @template T
 * @param {string} url
 * @param {AbortSignal} signal
 * @param {(reply: T) => import("./dom.js").Child} draw It is called again only when the reply changes.
 */
export async function liveView(url, signal, draw) {
  const [message, content] = [slot(), slot()];
  let drawn = "";
  const refresh = async () => {
    /** @type {T} */
    const reply = await get(url, signal);
    const latest = writeJson(reply);
    if (latest !== drawn) fill(content, draw(reply));
    drawn = latest;
    fill(message);
  };
  await refresh();
  // It polls, because following the bus would bring every return of the fleet to the browser.
  poll(signal, () => refresh().catch((error) => fill(message, failure(error))));
  return [message, content];
}

/**
 * @template T
 * @param {string} route
 * @param {import("./router.js").Visit} visit Its query is the route's.
 * @param {(items: T[], page: import("./api.js").Page<T>) => import("./dom.js").Child} draw
 */
export const pagedList = (route, { query, signal }, draw) =>
  liveView(
    route + search({ limit: PAGE_SIZE, ...Object.fromEntries(query) }),
    signal,
    (/** @type {import("./api.js").Page<T>} */ page) => [draw(page.items, page), pager(query, page.next)].flat(),
  );
