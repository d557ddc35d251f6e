// Keeps views up to date. Server-sent events are read with fetch, because EventSource cannot send the token.

import { Problem, send } from "./api.js";
import { parseJson } from "./json.js";

/** @typedef {{ tag: string, data: any, id?: string }} BusEvent */

/** The tag that says that events may be missing. */
export const GAP = "saltgate/stream/gap";

/** Three heartbeats. A connection that is silent for longer is dead. */
const IDLE_TIMEOUT_MS = 45_000;
/** A resumed stream repeats the events of its last few seconds. */
const IDS_KEPT = 20_000;
const POLL_MS = 4000;
const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 10_000;

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Runs `work` every few seconds, while the tab is visible and until `signal` aborts.
 * @param {AbortSignal} signal
 * @param {() => unknown} work
 * @param {number} every Milliseconds.
 */
export async function poll(signal, work, every = POLL_MS) {
  for (await sleep(every); !signal.aborted; await sleep(every)) if (!document.hidden) await work();
}

/**
 * @param {ReadableStream<BufferSource>} body
 * @param {(frame: { id?: string, data?: string }) => void} onFrame
 */
async function readFrames(body, onFrame) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const watchdog = setTimeout(() => reader.cancel(), IDLE_TIMEOUT_MS);
    const { value } = await reader
      .read()
      .catch(() => ({ value: undefined }))
      .finally(() => clearTimeout(watchdog));
    if (value === undefined) return;
    const frames = (rest + value).split("\n\n");
    rest = frames.pop() ?? "";
    for (const frame of frames) {
      const lines = frame.split("\n");
      const field = (/** @type {string} */ start) => lines.find((line) => line.startsWith(start))?.slice(start.length);
      onFrame({ id: field("id: "), data: field("data: ") });
    }
  }
}

/**
 * Follows a stream, and resumes it where it broke off. Rejects when the gateway refuses it, and a retry would not help.
 * @param {string} url
 * @param {object} listener
 * @param {AbortSignal} listener.signal
 * @param {(event: BusEvent) => void} listener.onEvent
 * @param {(isConnected: boolean) => void} listener.onConnection
 * @param {() => Promise<boolean>} [listener.isOver] Asked when the stream closes: whether that was its end.
 */
export async function follow(url, { signal, onEvent, onConnection, isOver }) {
  /** @type {Record<string, string>} */
  const headers = { Accept: "text/event-stream" };
  const seen = new Set();
  for (let delay = FIRST_RETRY_MS; !signal.aborted; delay = Math.min(delay * 2, LAST_RETRY_MS)) {
    try {
      const { body, headers: given } = await send("GET", url, { signal, headers });
      const start = given.get("Stream-Start-Id");
      if (start) headers["Last-Event-ID"] ??= start;
      onConnection(true);
      delay = FIRST_RETRY_MS;
      await readFrames(/** @type {ReadableStream} */ (body), ({ id, data }) => {
        if (id) headers["Last-Event-ID"] = id;
        // A gap has no id, and its text has its time.
        if (!data || seen.has(id ?? data)) return;
        if (seen.add(id ?? data).size > IDS_KEPT) seen.delete(seen.values().next().value);
        onEvent({ ...parseJson(data), id });
      });
      if (signal.aborted || (await isOver?.())) return;
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Problem && error.isTransient)) throw error;
    }
    onConnection(false);
    await sleep(delay);
  }
}
