// What a result says of its minion's turn in a rollout.

import { h } from "./dom.js";
import { badge, jobLink, muted, row } from "./parts.js";

/** @typedef {import("./api.js").Result} Result */

/**
 * Without the jids of its steps, which no two minions share.
 * @param {Result} result
 */
export const comparableTurn = ({ steps, last_answer, drained, rolled_back }) => [
  steps?.map(({ name, fun, status, reason }) => [name, fun, status, reason]),
  last_answer,
  drained,
  rolled_back,
];

/** @param {Result} result */
export function turnMarks({ status, steps, drained, rolled_back }) {
  const hadNoTurn = status === "cancelled" && !steps;
  return [
    drained && badge("drained", "warn"),
    rolled_back && badge("rolled_back", "changed"),
    rolled_back === false && !hadNoTurn && badge("not_rolled_back", "warn"),
  ];
}

/**
 * A pending result has it in its reason.
 * @param {Result} result
 */
export const lastAnswer = ({ status, last_answer }) =>
  last_answer !== undefined &&
  status !== "pending" &&
  h("p", { class: "reason" }, muted("The check's last answer: "), h("code", {}, last_answer));

/**
 * The steps of minions whose turns went the same way, each with a link to its job for each minion.
 * @param {{ minion: string, steps: import("./api.js").TurnStep[] }[]} turns
 */
export function turnSteps(turns) {
  const items = (turns[0]?.steps ?? []).map(({ name, fun, status, reason }, at) => {
    const links = turns.map(({ minion, steps }) => {
      const jid = steps[at]?.jid;
      return jid && jobLink(jid, `for ${minion}`);
    });
    return h(
      "li",
      { "aria-label": name },
      row(badge(status), h("strong", {}, name), h("code", {}, fun), ...links),
      reason && h("p", { class: "reason muted" }, reason),
    );
  });
  return items.length > 0 && h("ol", { class: "turn-steps" }, items);
}
