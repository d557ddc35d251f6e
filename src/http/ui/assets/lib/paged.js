// A page of a list route, which keeps itself up to date.

import { get } from "./api.js";
import { fill } from "./dom.js";
import { failure, pager, slot } from "./parts.js";
import { search } from "./router.js";
import { sleep } from "./stream.js";

const PAGE_SIZE = "50";
/** Following the bus would bring every return of the fleet to the browser, to learn far less. */
const REFRESH_MS = 4000;

/**
 * @template T
 * @param {string} route
 * @param {import("./router.js").Visit} visit Its query is the route's.
 * @param {(items: T[]) => import("./dom.js").Child} draw
 */
export async function pagedList(route, { query, signal }, draw) {
  const url = route + search({ limit: PAGE_SIZE, ...Object.fromEntries(query) });
  const [message, list] = [slot(), slot()];
  let drawn = "";
  const refresh = async () => {
    /** @type {import("./api.js").Page<T>} */
    const page = await get(url, signal);
    const content = JSON.stringify(page);
    if (content !== drawn) fill(list, draw(page.items), pager(query, page.next));
    drawn = content;
    fill(message);
  };
  const keepFresh = async () => {
    for (await sleep(REFRESH_MS); !signal.aborted; await sleep(REFRESH_MS)) {
      if (!document.hidden) await refresh().catch((error) => fill(message, failure(error)));
    }
  };
  await refresh();
  keepFresh();
  return [message, list];
}
