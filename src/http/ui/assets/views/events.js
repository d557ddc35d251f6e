import { get } from "../lib/api.js";
import { throttled, fill, h } from "../lib/dom.js";
import { clip, number } from "../lib/format.js";
import { globsOf } from "../lib/forms.js";
import { writeJson } from "../lib/json.js";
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
import { GAP, follow, poll } from "../lib/stream.js";

/** @typedef {import("../lib/stream.js").BusEvent} BusEvent */

const MAX_EVENTS = 500;
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** @param {BusEvent} event */
function eventRow({ tag, data, id = "" }) {
  if (tag === GAP) return notice("warn", h("code", {}, tag), ` Events may be missing here: ${data.reason}.`);
  // An id begins with the event's own time, in microseconds.
  const at = parseInt(id.slice(0, 16), 16) / 1000 || Date.now();
  const summary = [
    h("span", { class: "muted mono" }, CLOCK.format(at)),
    h("strong", { class: "mono" }, tag),
    h("span", { class: "excerpt muted mono" }, clip(writeJson(data), 200)),
  ];
  const jid = /^\d{20}$/.test(data?.jid) && String(data.jid);
  return disclosure("event", summary, () => [output(data), jid && h("p", {}, "Job ", jobLink(jid))]);
}

/** @param {import("../lib/router.js").Visit} visit */
export function eventsView({ query, signal }) {
  const tags = globsOf(query.getAll("tag").join(" "));
  const status = h("span", { role: "status" }, badge("connecting", "busy"));
  const list = h("div", { class: "events card" });
  const [message, outage, newCount] = [slot(), slot(), h("span")];
  const placeholder = empty(
    "Waiting for events",
    `They show here as they happen, newest first. The last ${MAX_EVENTS} stay.`,
  );
  /** @type {BusEvent[]} */
  let queued = [];
  let arrived = 0;
  let isPaused = false;
  let isConnected = false;
  /** @type {string[]} */
  let mastersDown = [];

  function draw() {
    if (!isPaused) {
      list.prepend(...queued.slice(-MAX_EVENTS).map(eventRow).reverse());
      while (list.children.length > MAX_EVENTS) list.lastElementChild?.remove();
      [queued, arrived] = [[], 0];
    }
    fill(
      newCount,
      arrived > 0 &&
        `${number(arrived)} new${arrived > MAX_EVENTS ? `, of which the last ${MAX_EVENTS} will show` : ""}`,
    );
    placeholder.hidden = list.children.length > 0;
  }
  const drawSoon = throttled(draw);

  function drawStatus() {
    const live = isPaused
      ? badge("paused", "off")
      : mastersDown.length
        ? badge("master down", "bad")
        : badge("live", "good");
    fill(
      outage,
      isConnected &&
        mastersDown.length > 0 &&
        notice("warn", `No events come from ${mastersDown.join(", ")}, which is down.`),
    );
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

  const wanted = new URLSearchParams(tags.map((tag) => ["tag", tag]));
  const master = query.get("master");
  if (master) wanted.set("master", master);
  follow(`/v1/events?${wanted}`, {
    signal,
    onEvent(event) {
      arrived += 1;
      if (queued.push(event) > 2 * MAX_EVENTS) queued = queued.slice(-MAX_EVENTS);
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

  // The stream is the gateway's, and stays open without a master.
  const lookAtMasters = async () => {
    /** @type {{ items: { name: string, status: string }[] }} */
    const { items } = await get("/v1/masters", signal);
    mastersDown = items
      .filter(({ name, status }) => status !== "up" && (!master || master === name))
      .map(({ name }) => name);
    if (isConnected) drawStatus();
  };
  lookAtMasters().catch(() => {});
  poll(signal, () => lookAtMasters().catch(() => {}));

  const globs = input("tag", { class: "mono", value: query.get("tag"), placeholder: "salt/job/*/ret/* salt/key" });
  return [
    heading("Events", { status: [status, newCount], actions: [pause, clear] }),
    filters(field("Tags, as globs", globs), field("Master", input("master", { value: master, placeholder: "Any" }))),
    message,
    outage,
    placeholder,
    list,
  ];
}
