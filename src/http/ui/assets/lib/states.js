// The return of a state run, as states.

import { h } from "./dom.js";
import { clip, counted, duration, hasEntries, isRecord, number, outline } from "./format.js";
import { writeJson } from "./json.js";
import { changesOutput, output } from "./output.js";
import { badge, disclosure, muted, notice, row } from "./parts.js";

/** In the order in which they are shown. */
const TONES = /** @type {const} */ ({ failed: "bad", would_change: "warn", changed: "changed", unchanged: "good" });
const OUTCOMES = /** @type {(keyof typeof TONES)[]} */ (Object.keys(TONES));
const INITIALLY_OPEN_STATES = 10;

/**
 * @typedef {object} State
 * @property {string} id
 * @property {string} fun
 * @property {string} name
 * @property {keyof typeof TONES} outcome
 * @property {unknown} changes Without what is in `runs`.
 * @property {unknown} comment
 * @property {unknown[]} warnings
 * @property {unknown} sls
 * @property {number} order
 * @property {number} milliseconds
 * @property {[string, State[]][]} runs Of an orchestration's step: the states that it ran, by minion.
 */

/**
 * Takes the state runs out of the changes of `salt.state` or `salt.runner`.
 * @param {Record<string, unknown>} changes
 */
function splitRuns({ ret, return: returned, ...rest }) {
  const parts = [...Object.entries(isRecord(ret) ? ret : {}), /** @type {const} */ (["master", returned])];
  const read = parts.map(([minion, value]) => ({ minion, value, states: statesOf(value) }));
  const others = read
    .filter(({ value, states }) => !states && value !== undefined)
    .map(({ minion, value }) => [minion, value]);
  /** @type {State["runs"]} */
  const runs = read.flatMap(({ minion, states }) => (states ? [[minion, states]] : []));
  const kept = Object.entries(rest).filter(([name]) => name !== "out");
  return runs.length ? { runs, changes: Object.fromEntries([...others, ...kept]) } : {};
}

/**
 * @param {string} key `module_|-id_|-name_|-function`
 * @param {Record<string, unknown>} state
 * @returns {State}
 */
function readState(key, { result, changes, comment, warnings, duration, __sls__, __run_num__ }) {
  const [module, id = "", ...rest] = key.split("_|-");
  const done = hasEntries(changes) ? "changed" : "unchanged";
  return {
    id,
    fun: `${module}.${rest.pop()}`,
    name: rest.join("_|-"),
    outcome: result === null ? "would_change" : result ? done : "failed",
    changes,
    comment,
    warnings: [warnings ?? []].flat(),
    sls: __sls__,
    order: Number(__run_num__) || 0,
    milliseconds: parseFloat(String(duration)) || 0,
    runs: [],
    ...(module === "salt" && isRecord(changes) && splitRuns(changes)),
  };
}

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
  states.sort(
    (a, b) =>
      OUTCOMES.indexOf(a.outcome) - OUTCOMES.indexOf(b.outcome) ||
      b.warnings.length - a.warnings.length ||
      a.order - b.order,
  );
  return states.length ? states : null;
}

/**
 * The states without their durations, order and process ids, so that two runs that did the same are equal.
 * @param {State[]} states
 * @returns {unknown[]}
 */
export const comparableStates = (states) =>
  states.map(({ changes, runs, ...state }) => {
    const withoutPid = isRecord(changes) ? { ...changes, pid: 0 } : changes;
    const nested = runs.map(([minion, own]) => [minion, comparableStates(own)]);
    return { ...state, changes: withoutPid, runs: nested, order: 0, milliseconds: 0 };
  });

/** @param {State[]} states */
export function countOutcomes(states) {
  const counts = OUTCOMES.map((outcome) => ({ outcome, count: states.filter((s) => s.outcome === outcome).length }));
  const warnings = states.flatMap((state) => state.warnings).length;
  return counts
    .flatMap(({ outcome, count }) => (count ? `${number(count)} ${outcome.replace("_", " ")}` : []))
    .concat(warnings ? counted(warnings, "warning") : [])
    .join(", ");
}

/**
 * Minions whose runs did the same are shown once.
 * @param {State["runs"]} runs
 */
function nestedRuns(runs) {
  return [...Map.groupBy(runs, ([, states]) => writeJson(comparableStates(states))).values()].map((same, index) => {
    const [minions, [first, states] = ["", []]] = [same.map(([minion]) => minion), same[0]];
    const summary = [h("strong", { class: "mono" }, clip(minions.join(", "), 80)), muted(countOutcomes(states))];
    return disclosure(
      "state",
      summary,
      () => stateList(states, first),
      index < INITIALLY_OPEN_STATES && states.some(isNotable),
    );
  });
}

/** @param {State} state */
const isNotable = (state) => state.outcome !== "unchanged" || state.warnings.length > 0;

/**
 * @param {State} state
 * @param {number} index
 * @returns {HTMLElement}
 */
function stateRow(state, index) {
  const summary = [
    badge(state.outcome, TONES[state.outcome]),
    h("span", { class: "grow" }, h("strong", {}, state.id), " ", h("code", { class: "muted" }, state.fun)),
    state.warnings.length > 0 && badge("warning", "warn"),
    muted(duration(state.milliseconds)),
  ];
  const source = [state.name !== state.id && state.name, state.sls && `sls: ${outline(state.sls)}`].filter(Boolean);
  const content = () => [
    source.length > 0 && h("code", { class: "muted" }, source.join(" · ")),
    Boolean(state.comment) && h("p", { class: "comment" }, outline(state.comment)),
    ...state.warnings.map((warning) => notice("warn", outline(warning))),
    hasEntries(state.changes) && changesOutput(state.changes),
    ...nestedRuns(state.runs),
  ];
  return disclosure("state", summary, content, isNotable(state) && index < INITIALLY_OPEN_STATES);
}

/**
 * @param {State[]} states
 * @param {string} [timedOn] The minion whose durations are shown.
 * @returns {HTMLElement}
 */
export function stateList(states, timedOn) {
  const total = duration(states.reduce((sum, state) => sum + state.milliseconds, 0));
  const foot = row(muted(`${counted(states.length, "state")} in ${total}`, timedOn && ` on ${timedOn}`));
  const rest = states.slice(INITIALLY_OPEN_STATES).filter((state) => !isNotable(state));
  const folded = () => rest.map(stateRow);
  return h(
    "div",
    { class: "states" },
    states.slice(0, states.length - rest.length).map(stateRow),
    rest.length > 0 && disclosure("state", muted(`${number(rest.length)} more, unchanged`), folded),
    foot,
  );
}

/**
 * The return of several functions, each by itself. Null unless one of them is a state run.
 * @param {unknown} value
 */
export function partsOf(value) {
  const parts = Object.entries(isRecord(value) ? value : {}).map(([fun, own]) => ({ fun, own, states: statesOf(own) }));
  return parts.some(({ states }) => states) ? parts : null;
}

/**
 * @param {NonNullable<ReturnType<typeof partsOf>>} parts
 * @param {string} timedOn
 */
export const partList = (parts, timedOn) =>
  parts.flatMap(({ fun, own, states }) => [
    h("strong", { class: "mono" }, fun),
    states ? stateList(states, timedOn) : output(own),
  ]);
