// Reads a job's results in pages, the worst first, and stops before a large job fills the tab.

import { get, send } from "./api.js";
import { parseJson } from "./json.js";
import { RESULT_STATUSES } from "./parts.js";
import { search } from "./router.js";
import { sleep } from "./stream.js";

/** About how much text one turn reads. */
const TURN_BYTES = 2 << 20;
const FIRST_PAGE = 20;
const RETRY_MS = 500;

/** @typedef {import("./api.js").Result & { minion: string }} NamedResult */

/** @param {string} text */
export const escapeGlob = (text) => text.replace(/[*?[]/g, "[$&]");

/**
 * The result of a minion that has returned. A replica may stream a return just before it has it, so this waits.
 * @param {string} url The job's.
 * @param {string} minion
 * @param {AbortSignal} signal
 */
export async function returnedResult(url, minion, signal) {
  for (; ; await sleep(RETRY_MS)) {
    /** @type {import("./api.js").Page<NamedResult>} */
    const { items } = await get(`${url}/results${search({ minion: escapeGlob(minion), states: "true" })}`, signal);
    const result = items.find((own) => own.minion === minion);
    if (result?.status !== "pending") return result;
  }
}

/**
 * Each call of `next` reads for one turn, and gives those results.
 * @param {string} url The job's.
 * @param {{ status?: string, minion?: string }} filter
 * @param {import("./api.js").Counts} counts
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<NamedResult[], NamedResult[]>}
 */
export async function* resultPages(url, filter, counts, signal) {
  // A few are read in one go, so that none is missed as it changes its status.
  const worstFirst = counts.total > FIRST_PAGE ? RESULT_STATUSES.filter((status) => counts[status]) : [""];
  /** @type {NamedResult[]} */
  let results = [];
  let bytes = 0;
  for (const status of filter.status ? [filter.status] : worstFirst) {
    for (let cursor = null, limit = FIRST_PAGE, isDone = false; !isDone; isDone = !cursor) {
      if (bytes > TURN_BYTES) {
        yield results;
        [results, bytes] = [[], 0];
      }
      const query = search({ ...filter, status, cursor, limit: String(limit), states: "true" });
      const text = await (await send("GET", `${url}/results${query}`, { signal })).text();
      const page = /** @type {import("./api.js").Page<NamedResult>} */ (parseJson(text));
      results.push(...page.items);
      bytes += text.length;
      limit = Math.min(1000, 8 * limit, Math.ceil((limit * TURN_BYTES) / 2 / text.length));
      cursor = page.next;
    }
  }
  return results;
}
