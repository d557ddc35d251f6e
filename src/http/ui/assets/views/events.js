import { coalesced, fill, h } from "../lib/dom.js";
import { clip, number } from "../lib/format.js";
import { output } from "../lib/output.js";
import {
  badge,
  button,
  disclosure,
  empty,
  failure,
  field,
  filters,
  heading,
  input,
  jobLink,
  notice,
  slot,
} from "../lib/parts.js";
import { GAP, follow } from "../lib/stream.js";

/** @typedef {import("../lib/stream.js").BusEvent & { at: Date }} Arrival */

const MOST_KEPT = 500;
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** @param {Arrival} event */
function eventRow({ tag, data, at }) {
  if (tag === GAP) return notice("warn", h("code", {}, tag), ` Events may be missing here: ${data.reason}.`);
  const summary = [
    h("span", { class: "muted mono" }, CLOCK.format(at)),
    h("strong", { class: "mono" }, tag),
    h("span", { class: "gist muted mono" }, clip(JSON.stringify(data), 200)),
  ];
  const jid = /^\d{20}$/.test(data?.jid) && String(data.jid);
  return disclosure("event", summary, () => [output(data), jid && h("p", {}, "Job ", jobLink(jid))]);
}

/** @param {import("../lib/router.js").Visit} visit */
export function eventsView({ query, signal }) {
  const tags = query.get("tag")?.split(/\s+/).filter(Boolean) ?? [];
  const status = h("span", { role: "status" }, badge("connecting", "busy"));
  const list = h("div", { class: "events card" });
  const [message, held] = [slot(), h("span")];
  const nothing = empty(
    "Waiting for events",
    `They show here as they happen, newest first. The last ${MOST_KEPT} stay.`,
  );
  /** @type {Arrival[]} */
  let waiting = [];
  let arrived = 0;
  let isPaused = false;
  let isConnected = false;

  function draw() {
    if (!isPaused) {
      list.prepend(...waiting.slice(-MOST_KEPT).map(eventRow).reverse());
      while (list.children.length > MOST_KEPT) list.lastElementChild?.remove();
      [waiting, arrived] = [[], 0];
    }
    fill(
      held,
      arrived > 0 && `${number(arrived)} new${arrived > MOST_KEPT ? `, of which the last ${MOST_KEPT} will show` : ""}`,
    );
    nothing.hidden = list.children.length > 0;
  }
  const drawSoon = coalesced(draw);

  function drawStatus() {
    const live = isPaused ? badge("paused", "off") : badge("live", "good");
    fill(status, isConnected ? live : badge("reconnecting", "warn"));
  }

  const pause = button("Pause", () => {
    isPaused = !isPaused;
    fill(pause, isPaused ? "Resume" : "Pause");
    drawStatus();
    draw();
  });
  const clear = button("Clear", () => {
    fill(list);
    draw();
  });

  follow(`/v1/events?${new URLSearchParams(tags.map((tag) => ["tag", tag]))}`, {
    signal,
    onEvent(event) {
      arrived += 1;
      if (waiting.push({ ...event, at: new Date() }) > 2 * MOST_KEPT) waiting = waiting.slice(-MOST_KEPT);
      drawSoon();
    },
    onConnection(isUp) {
      isConnected = isUp;
      drawStatus();
    },
  }).catch((error) => {
    fill(status, badge("stopped", "bad"));
    fill(message, failure(error));
  });

  const globs = input("tag", { class: "mono", value: query.get("tag"), placeholder: "salt/job/*/ret/* salt/key" });
  return [
    heading("Events", { beside: [status, held], actions: [pause, clear] }),
    filters(field("Tags, as globs", globs)),
    message,
    nothing,
    list,
  ];
}
