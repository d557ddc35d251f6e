// Shows state runs, as the gateway has read them.

import { h } from "./dom.js";
import { clip, counted, duration, hasEntries, isRecord, number } from "./format.js";
import { writeJson } from "./json.js";
import { changesOutput, output } from "./output.js";
import { badge, disclosure, muted, notice, row } from "./parts.js";

/** In the order in which they are shown. */
const TONES = /** @type {const} */ ({ failed: "bad", would_change: "warn", changed: "changed", unchanged: "good" });
const OUTCOMES = /** @type {(keyof typeof TONES)[]} */ (Object.keys(TONES));
const INITIALLY_OPEN_STATES = 10;

/** @typedef {import("./api.js").State} State */
/** @typedef {import("./api.js").ReturnPart} ReturnPart */

/** @param {State[]} states */
const worstFirst = (states) =>
  states.toSorted(
    (a, b) => OUTCOMES.indexOf(a.outcome) - OUTCOMES.indexOf(b.outcome) || b.warnings.length - a.warnings.length,
  );

/**
 * The states without their durations and process ids, so that two runs that did the same are equal.
 * @param {State[]} states
 * @returns {unknown[]}
 */
const comparableStates = (states) =>
  states.map(({ changes, runs, ...state }) => {
    const withoutPid = isRecord(changes) ? { ...changes, pid: 0 } : changes;
    const nested = Object.entries(runs).map(([minion, own]) => [minion, comparableStates(own)]);
    return { ...state, changes: withoutPid, runs: nested, milliseconds: 0 };
  });

/** @param {ReturnPart[]} parts */
export const comparableParts = (parts) =>
  parts.map((part) => (part.states ? { ...part, states: comparableStates(part.states) } : part));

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
  const groups = Map.groupBy(Object.entries(runs), ([, states]) => writeJson(comparableStates(states)));
  return [...groups.values()].map((same, index) => {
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
    muted(duration(Number(state.milliseconds))),
  ];
  const source = [state.name !== state.id && state.name, state.sls && `sls: ${state.sls}`].filter(Boolean);
  const content = () => [
    source.length > 0 && h("code", { class: "muted" }, source.join(" · ")),
    Boolean(state.comment) && h("p", { class: "comment" }, state.comment),
    ...state.warnings.map((warning) => notice("warn", warning)),
    hasEntries(state.changes) && changesOutput(state.changes),
    ...nestedRuns(state.runs),
  ];
  return disclosure("state", summary, content, isNotable(state) && index < INITIALLY_OPEN_STATES);
}

/**
 * @param {State[]} inOrder
 * @param {string} [timedOn] The minion whose durations are shown.
 * @returns {HTMLElement}
 */
export function stateList(inOrder, timedOn) {
  const states = worstFirst(inOrder);
  const total = duration(states.reduce((sum, state) => sum + Number(state.milliseconds), 0));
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
 * @param {ReturnPart[]} parts
 * @param {string} timedOn
 */
export const partList = (parts, timedOn) =>
  parts.flatMap((part) => [
    part.fun && h("strong", { class: "mono" }, part.fun),
    part.states ? stateList(part.states, timedOn) : output(part.return),
  ]);
