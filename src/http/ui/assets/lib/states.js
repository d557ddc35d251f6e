// The return of a state run, as states.

import { h } from "./dom.js";
import { counted, duration, hasEntries, isRecord, number, outline } from "./format.js";
import { output } from "./output.js";
import { badge, disclosure, muted, row } from "./parts.js";

/** In the order in which they are shown. */
const TONES = /** @type {const} */ ({ failed: "bad", would_change: "warn", changed: "changed", unchanged: "good" });
const OUTCOMES = /** @type {(keyof typeof TONES)[]} */ (Object.keys(TONES));
const OPEN_AT_FIRST = 10;

/**
 * @param {string} key `module_|-id_|-name_|-function`
 * @param {Record<string, unknown>} state
 */
function readState(key, { result, changes, comment, duration, __sls__, __run_num__ }) {
  const [module, id, ...rest] = key.split("_|-");
  const done = hasEntries(changes) ? "changed" : "unchanged";
  return {
    id,
    fun: `${module}.${rest.pop()}`,
    name: rest.join("_|-"),
    /** @type {keyof typeof TONES} */
    outcome: result === null ? "would_change" : result ? done : "failed",
    changes,
    comment,
    sls: __sls__,
    order: Number(__run_num__) || 0,
    milliseconds: parseFloat(String(duration)) || 0,
  };
}

/** @typedef {ReturnType<typeof readState>} State */

/**
 * The states in a return, failures first; or null if it is not a state run's.
 * @param {unknown} value
 * @returns {State[] | null}
 */
export function statesOf(value) {
  if (!isRecord(value)) return null;
  // An orchestration wraps the master's own state run.
  if (value.outputter === "highstate" && isRecord(value.data)) return statesOf(Object.values(value.data)[0]);
  const states = [];
  for (const [key, state] of Object.entries(value)) {
    if (!key.includes("_|-") || !isRecord(state) || !("result" in state)) return null;
    states.push(readState(key, state));
  }
  states.sort((a, b) => OUTCOMES.indexOf(a.outcome) - OUTCOMES.indexOf(b.outcome) || a.order - b.order);
  return states.length ? states : null;
}

/**
 * What two runs share if they did the same, however long they took and whichever process ran a command.
 * @param {State[]} states
 */
export const essence = (states) =>
  states.map(({ changes, ...state }) => {
    const lasting = isRecord(changes) ? { ...changes, pid: 0 } : changes;
    return { ...state, changes: lasting, order: 0, milliseconds: 0 };
  });

/** @param {State[]} states */
export function tally(states) {
  const counts = OUTCOMES.map((outcome) => ({ outcome, count: states.filter((s) => s.outcome === outcome).length }));
  return counts
    .flatMap(({ outcome, count }) => (count ? `${number(count)} ${outcome.replace("_", " ")}` : []))
    .join(", ");
}

/**
 * @param {State} state
 * @param {number} index
 */
function stateRow(state, index) {
  const summary = [
    badge(state.outcome, TONES[state.outcome]),
    h("span", { class: "grow" }, h("strong", {}, state.id), " ", h("code", { class: "muted" }, state.fun)),
    muted(duration(state.milliseconds)),
  ];
  const source = [state.name !== state.id && state.name, state.sls && `sls: ${outline(state.sls)}`].filter(Boolean);
  const content = () => [
    source.length > 0 && h("code", { class: "muted" }, source.join(" · ")),
    Boolean(state.comment) && h("p", { class: "comment" }, outline(state.comment)),
    hasEntries(state.changes) && output(state.changes),
  ];
  return disclosure("state", summary, content, state.outcome !== "unchanged" && index < OPEN_AT_FIRST);
}

/**
 * @param {State[]} states
 * @param {string} [timedOn] Of several minions, the one whose durations these are.
 */
export function stateList(states, timedOn) {
  const total = duration(states.reduce((sum, state) => sum + state.milliseconds, 0));
  const foot = row(muted(`${counted(states.length, "state")} in ${total}`, timedOn && ` on ${timedOn}`));
  const rest = states.slice(OPEN_AT_FIRST).filter((state) => state.outcome === "unchanged");
  const folded = () => rest.map(stateRow);
  return h(
    "div",
    { class: "states" },
    states.slice(0, states.length - rest.length).map(stateRow),
    rest.length > 0 && disclosure("state", muted(`${number(rest.length)} more, unchanged`), folded),
    foot,
  );
}
