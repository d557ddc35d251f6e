// A rollout's waves, budget, steps and plan, and the decision on one that waits.

import { get, send } from "./api.js";
import { fill, h } from "./dom.js";
import { keepDraft } from "./drafts.js";
import { counted, number } from "./format.js";
import { writeJson } from "./json.js";
import {
  attempt,
  button,
  disclosure,
  field,
  input,
  jobLink,
  labelOf,
  minionLink,
  muted,
  notice,
  row,
  section,
  slot,
  time,
} from "./parts.js";
import { path, search } from "./router.js";
import { countOutcomes, stateList } from "./states.js";

/** @typedef {import("./api.js").JobSummary} Job */
/** @typedef {{ count: number, minions: string[] }} Names */
/** @typedef {Names & { wave: number | null, stage: keyof typeof TONES }} Group */
/** @typedef {{ total: number, failures: number, max_failures: number | null, may_approve: boolean, groups: Group[] }} Progress */

const TONES = /** @type {const} */ ({
  succeeded: "good",
  failed: "bad",
  after: "changed",
  checking: "changed",
  running: "busy",
  before: "busy",
  previewing: "busy",
  waiting: "idle",
  away: "warn",
  skipped: "off",
});
/** @type {Record<string, string>} Where a stage's name would not be understood. */
const WORDS = { before: "at the steps before", after: "at the steps after" };
/** A larger wave is drawn as a bar. */
const MAX_CELLS = 200;

/**
 * @param {string} label
 * @param {Group[]} groups
 */
function waveRow(label, groups) {
  const isSmall = groups.reduce((sum, { count }) => sum + count, 0) <= MAX_CELLS;
  const cells = groups.flatMap(({ stage, count, minions }) =>
    (isSmall ? minions : [counted(count, "minion")]).map((name) => {
      const cell = h("span", { class: TONES[stage], title: `${name}: ${WORDS[stage] ?? stage}` });
      if (!isSmall) cell.style.flexGrow = String(count);
      return cell;
    }),
  );
  const words = groups.map(({ stage, count }) => `${number(count)} ${WORDS[stage] ?? stage}`).join(", ");
  const picture = h("div", { class: "cells", "aria-hidden": "true" }, cells);
  return h("li", { "aria-label": label }, h("strong", {}, label), picture, muted(words));
}

/**
 * @param {string} title
 * @param {Progress} progress
 */
function waveList(title, { groups, failures, max_failures }) {
  const waves = [...Map.groupBy(groups, ({ wave }) => wave)];
  const label = (/** @type {number | null} */ wave, /** @type {number} */ at) =>
    wave === null ? "No turn" : at === 0 && wave > 1 ? `Up to wave ${number(wave)}` : `Wave ${number(wave)}`;
  const budget = max_failures !== null && `Budget: ${number(failures)} failed, and ${number(max_failures)} may.`;
  const rows = waves.map(([wave, own], at) => waveRow(label(wave, at), own));
  return section(
    title,
    h("ol", { class: "waves card", tabindex: 0 }, rows),
    budget && h("p", { class: "muted" }, budget),
  );
}

/** @param {NonNullable<Job["steps"]>} steps */
function stepList(steps) {
  const items = steps.map(({ step, by, at, comment }) =>
    h(
      "li",
      {},
      labelOf(step),
      by && ` by ${by.name}`,
      " ",
      muted(by?.eauth, " ", time(at)),
      comment && h("q", {}, comment),
    ),
  );
  return section("History", h("ol", { class: "steps card" }, items));
}

/** @param {Names & { states: import("./api.js").State[] | null }} plan */
function planGroup({ count, minions, states }) {
  const words = states ? countOutcomes(states) || "Nothing would change" : "Its test run is no longer kept";
  const summary = [h("strong", { class: "mono" }, counted(count, "minion")), h("span", { class: "grow muted" }, words)];
  const more = count > minions.length && muted(`and ${number(count - minions.length)} more`);
  const names = () =>
    h(
      "div",
      { class: "names" },
      minions.map((id) => minionLink(id)),
      more,
    );
  return disclosure("group card", summary, () => [names(), states?.[0] && stateList(states)], true);
}

/**
 * @param {string} url The job's.
 * @param {AbortSignal} signal
 * @returns {Promise<Progress | null>}
 */
const progressOf = (url, signal) =>
  get(`${url}/rollout`, signal).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

/** @param {string | undefined} rollback Its jid, once it has begun. */
const rollingBackNotice = (rollback) =>
  notice(
    "warn",
    h(
      "p",
      {},
      "More minions have failed than the budget allows, so the job is rolling back. ",
      rollback && jobLink(rollback, "Follow the rollback"),
    ),
  );

/**
 * Parts of a job's page, and the way to keep them up to date.
 * @param {string} url The job's.
 * @param {() => Promise<unknown>} onDecision
 * @param {AbortSignal} signal
 */
export function rolloutParts(url, onDecision, signal) {
  const [request, decision, plans, waves, steps, message] = [slot(), slot(), slot(), slot(), slot(), slot()];
  const comment = input("comment", { maxlength: 1000 });
  keepDraft([comment], signal);
  const decide = (/** @type {string} */ verb) =>
    attempt(message, async () => {
      await (await send("POST", `${url}/${verb}`, { body: { comment: comment.value || undefined } })).body?.cancel();
      await onDecision();
    });
  const buttons = row(button("Approve", decide("approve"), "primary"), button("Reject", decide("reject"), "danger"));
  const form = h("div", { class: "card form" }, field("Comment", comment, "It stays with the job."), message, buttons);
  const groups = h("div", { class: "groups" });

  /** @param {string | null} cursor */
  async function readPlans(cursor) {
    const page = await get(`${url}/plan${search({ limit: "20", cursor })}`, signal);
    groups.append(...page.items.map(planGroup));
    const more =
      page.next &&
      row(
        button(
          "Read more plans",
          attempt(message, () => readPlans(page.next)),
        ),
      );
    fill(plans, section("Plan", groups, more));
  }

  let [drawn, hasPlans] = ["", false];
  /** @param {Job} job */
  async function draw(job) {
    const rollback = job.phase === "rolling_back" ? job.rollbacks?.at(-1) : undefined;
    const [progress, undoing] = await Promise.all([
      progressOf(url, signal),
      rollback ? progressOf(path`/v1/jobs/${rollback}`, signal) : null,
    ]);
    const content = writeJson([progress, undoing, job.steps, job.phase]);
    if (content === drawn) return;
    drawn = content;
    const asks = job.approvals
      ? `The rule ${job.approvals.rule} asks for ${counted(job.approvals.needed, "approval")} by someone other than ${job.user}.`
      : `Nothing changes until ${job.user} confirms the plan.`;
    fill(request, job.phase === "awaiting_approval" && notice("warn", asks));
    if (form.isConnected !== Boolean(progress?.may_approve)) fill(decision, progress?.may_approve && form);
    fill(
      waves,
      job.phase === "rolling_back" && rollingBackNotice(rollback),
      progress && waveList("Waves", progress),
      undoing && waveList("Waves of the rollback", undoing),
    );
    fill(steps, job.steps && stepList(job.steps));
    if (!hasPlans && job.steps?.some(({ step }) => step === "previewed")) {
      hasPlans = true;
      await readPlans(null);
    }
  }
  return { elements: [request, plans, decision, waves, steps], draw };
}
