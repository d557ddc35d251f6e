// Who holds the places of the rules and who waits, the exclusive holds, and the drained minions.

import { request } from "./api.js";
import { h } from "./dom.js";
import { counted, number } from "./format.js";
import { liveView } from "./paged.js";
import {
  attempt,
  badge,
  button,
  confirmed,
  failure,
  jobLink,
  minionLink,
  muted,
  section,
  slot,
  table,
  time,
} from "./parts.js";
import { isAdmin } from "./rights.js";
import { reload } from "./router.js";

/** @typedef {{ minion: string | null, master: string, state: keyof typeof TONES, jid?: string, user?: string }} Unavailable */
/** @typedef {{ jid: string, user: string | null, since: string }} Waiting */
/** @typedef {{ rule: string, pool: string | null, size: number, max_unavailable: number, unavailable: Unavailable[], waiting: Waiting[] }} Pool */
/** @typedef {{ rule: string, jid: string, user: string | null, count: number, minions: string[] }} Hold */
/** @typedef {{ pools: Pool[], held: Hold[], drained: Unavailable[] }} Places */
/** @typedef {{ minion?: string, master?: string, jid: string }} Which */
/** @typedef {(which: Which) => import("./dom.js").Child} FreeButton */

const TONES = /** @type {const} */ ({ at_work: "busy", drained: "warn", down: "bad", silent: "warn", unknown: "warn" });

/** @param {string[]} columns */
const withAction = (...columns) => (isAdmin() ? [...columns, "Action"] : columns);

/**
 * @param {Unavailable} unavailable
 * @param {FreeButton} free
 */
const minionRow = ({ minion, master, state, jid, user }, free) => [
  minion === null ? muted("another minion") : minionLink(minion, master),
  master,
  badge(state, TONES[state]),
  jid && jobLink(jid),
  user,
  // A minion that is down holds nothing: it counts until it answers.
  ...(isAdmin() ? [minion !== null && jid && free({ minion, master, jid })] : []),
];

/**
 * @param {Unavailable[]} minions
 * @param {FreeButton} free
 */
const minionTable = (minions, free) =>
  table(
    withAction("Minion", "Master", "State", "Job", "User"),
    minions.map((own) => minionRow(own, free)),
  );

/**
 * @param {Pool} pool
 * @param {FreeButton} free
 */
const poolSection = ({ rule, pool, size, max_unavailable, unavailable, waiting }, free) =>
  section(
    `Places of ${rule}${pool === null ? "" : `, pool ${pool}`}`,
    h("p", { class: "muted" }, `${number(max_unavailable)} of ${counted(size, "minion")} may be unavailable.`),
    unavailable.length > 0 && minionTable(unavailable, free),
    waiting.length > 0 &&
      table(
        ["Waiting job", "User", "Since"],
        waiting.map(({ jid, user, since }) => [jobLink(jid), user, time(since)]),
      ),
  );

/**
 * @param {Hold} hold
 * @param {FreeButton} free
 */
function holdRow({ rule, jid, user, count, minions }, free) {
  const unnamed = count - minions.length;
  const more = unnamed > 0 && muted(minions.length ? `and ${number(unnamed)} more` : counted(unnamed, "minion"));
  const names = minions.map((id) => minionLink(id));
  return [
    h("strong", { class: "mono" }, rule),
    h("div", { class: "names" }, names, more),
    jobLink(jid),
    user,
    ...(isAdmin() ? [free({ jid })] : []),
  ];
}

/**
 * @param {Places} places
 * @param {FreeButton} free
 */
function placeSections({ pools, held, drained }, free) {
  if (pools.length + held.length + drained.length === 0) {
    return section("Places", h("p", { class: "muted" }, "No place is held, no job waits, and no minion is drained."));
  }
  const holds = held.map((hold) => holdRow(hold, free));
  return [
    ...pools.map((pool) => poolSection(pool, free)),
    held.length > 0 && section("Exclusive holds", table(withAction("Rule", "Minions", "Job", "User"), holds)),
    drained.length > 0 && section("Drained minions", minionTable(drained, free)),
  ];
}

/**
 * If the places cannot be read, it says so, and the rest of the page still shows.
 * @param {AbortSignal} signal
 */
export async function placesParts(signal) {
  const message = slot();
  /** @type {FreeButton} */
  const free = (which) => {
    const whose = which.minion === undefined ? `all minions of job ${which.jid}` : which.minion;
    const consequence = `Job ${which.jid} loses its place, its exclusive hold and its mark as drained there, so other jobs may go on. No job is stopped and no step runs: a drained host stays out of its load balancer.`;
    const ask = async () => {
      if (!(await confirmed(`Free ${whose}?`, consequence, "Free now"))) return;
      await request("POST", "/v1/rules/places/free", { body: which });
      if (!signal.aborted) reload();
    };
    const control = button("Free", attempt(message, ask));
    control.ariaLabel = `Free ${whose}`;
    control.dataset.key = JSON.stringify(which);
    return control;
  };
  const draw = (/** @type {Places} */ places) => placeSections(places, free);
  const parts = await liveView("/v1/rules/places", signal, draw).catch((error) => [section("Places", failure(error))]);
  return [message, ...parts];
}
