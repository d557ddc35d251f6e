// Server-sent events, read with fetch, because EventSource cannot send the token.

import { Problem, parseJson, send } from "./api.js";

/** @typedef {{ tag: string, data: any }} BusEvent */

/** The tag that says that events may be missing. */
export const GAP = "saltgate/stream/gap";

/** Three heartbeats. A connection that is silent for longer is dead. */
const SILENCE_MS = 45_000;
const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 10_000;

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * @param {ReadableStream<BufferSource>} body
 * @param {(frame: { id?: string, data?: string }) => void} onFrame
 */
async function readFrames(body, onFrame) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const watchdog = setTimeout(() => reader.cancel(), SILENCE_MS);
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
 * Follows a stream, and resumes it where it broke off. Rejects when the gateway refuses it for good.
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
  for (let delay = FIRST_RETRY_MS; !signal.aborted; delay = Math.min(delay * 2, LAST_RETRY_MS)) {
    try {
      const { body } = await send("GET", url, { signal, headers });
      onConnection(true);
      delay = FIRST_RETRY_MS;
      await readFrames(/** @type {ReadableStream} */ (body), ({ id, data }) => {
        if (id) headers["Last-Event-ID"] = id;
        if (data) onEvent(parseJson(data));
      });
      if (signal.aborted || (await isOver?.())) return;
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Problem && error.isPassing)) throw error;
    }
    onConnection(false);
    await sleep(delay);
  }
}
