// The client of /v1, and the session that it acts in.

import { h } from "./dom.js";
import { forgetDrafts } from "./drafts.js";
import { parseJson, writeJson } from "./json.js";
import { reload, withPrefix } from "./router.js";

/** @typedef {{ token: string, user: string, eauth: string, perms?: unknown[], rights?: string[], may_call?: boolean }} Session */
/** @typedef {"pending" | "succeeded" | "failed" | "no_response" | "cancelled"} ResultStatus */
/** @typedef {{ fun?: string, states?: State[], return?: unknown }} ReturnPart */
/** @typedef {{ status: ResultStatus, return?: unknown, parts?: ReturnPart[], retcode?: number, reason?: string, decided_by?: string, progress?: { done: number, total: number } } & Turn} Result */
/** @typedef {{ name: string, fun: string, status: ResultStatus, jid?: string, reason?: string }} TurnStep */
/** @typedef {{ steps?: TurnStep[], last_answer?: string, drained?: boolean, rolled_back?: boolean }} Turn */
/** @typedef {{ fun: string, arg?: unknown[], kwarg?: Record<string, unknown> } & Record<string, unknown>} SideCall A step, a check or a rollback. */
/** @typedef {Record<ResultStatus | "total", number>} Counts */

/**
 * @typedef {object} State
 * @property {string} id
 * @property {string} fun
 * @property {string} name
 * @property {string} sls
 * @property {"failed" | "would_change" | "changed" | "unchanged"} outcome
 * @property {string} comment
 * @property {string[]} warnings
 * @property {unknown} changes Without what is in `runs`.
 * @property {number | import("./json.js").ExactNumber} milliseconds
 * @property {Record<string, State[]>} runs Of an orchestration's step: the states that it ran, by minion.
 */

/**
 * @typedef {object} JobSummary
 * @property {string} jid
 * @property {string} client
 * @property {boolean} [ssh]
 * @property {string} origin
 * @property {string | string[] | null} master
 * @property {Record<string, { status: string, reason?: string, jid?: string }>} [masters]
 * @property {string | null} user
 * @property {string | string[]} fun
 * @property {unknown[]} arg
 * @property {Record<string, unknown>} kwarg
 * @property {string | string[] | null} tgt
 * @property {string | null} tgt_type
 * @property {Record<string, unknown>} metadata
 * @property {string} status
 * @property {string} [reason]
 * @property {string} [parent]
 * @property {string} [purpose]
 * @property {string} [action]
 * @property {string} [retry_of]
 * @property {string} [rollback_of]
 * @property {string[]} [retries]
 * @property {string[]} [rollbacks]
 * @property {boolean} [rollout]
 * @property {string} [phase]
 * @property {SideCall} [check]
 * @property {SideCall[]} [before]
 * @property {SideCall[]} [after]
 * @property {SideCall} [rollback]
 * @property {string[]} [order]
 * @property {string} [one_per]
 * @property {string[]} [rules]
 * @property {{ needed: number, rule: string }} [approvals]
 * @property {{ step: string, at: string, by?: { eauth: string, name: string }, comment?: string }[]} [steps]
 * @property {string[]} [children]
 * @property {string} started_at
 * @property {string | null} ended_at
 * @property {Counts} counts
 */

/** @typedef {JobSummary & { results: Record<string, Result> }} Job */
/** @typedef {{ jid: string, status: ResultStatus, ended_at: string }} LastJob */
/** @typedef {{ status: string, sls: string, id: string }} StateFault */
/** @typedef {{ jid: string, ended_at: string, test: boolean, changed: number, failed: number, error?: string, states?: StateFault[] }} StateRun */

/**
 * @typedef {object} Minion
 * @property {string} id
 * @property {string} master
 * @property {boolean} accepted
 * @property {string | null} last_seen
 * @property {string | null} last_heard
 * @property {string} presence
 * @property {string | null} presence_since
 * @property {string} health
 * @property {StateRun | null} last_state_run
 * @property {Record<string, unknown> | null} grains
 * @property {boolean} [grains_cut]
 * @property {string} [packages_listed_at]
 * @property {Record<string, string[]>} [packages] The versions that pass a list's filter.
 * @property {Record<string, LastJob>} last_jobs
 */

/** @typedef {{ status: string, reason?: string, jid?: string, depends_on: string[], begun: boolean, waiting?: { tag: string, deadline: string } }} Resource */
/** @typedef {{ id: string, name: string, status: string, reason?: string, user: string, eauth: string, created_at: string, updated_at: string }} StackSummary */
/** @typedef {StackSummary & { resources: Record<string, Resource>, parameters: object, outputs: unknown, template?: { parameters?: Record<string, { default?: unknown }> } }} Stack */

/**
 * @template T
 * @typedef {{ items: T[], next: string | null }} Page
 */

/** @typedef {{ signal?: AbortSignal, headers?: Record<string, string>, body?: object | string }} Options */

/** An error reply of the gateway. Status 0 means that no reply came. */
export class Problem extends Error {
  /**
   * @param {number} status
   * @param {{ detail: string, code?: string, errors?: { path: string, detail: string }[] }} body
   */
  constructor(status, { detail, code, errors = [] }) {
    super(detail);
    this.code = code;
    this.status = status;
    this.errors = errors;
  }

  /** Whether the same request may succeed later. */
  get isTransient() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** @returns {Session | null} */
export const session = () => JSON.parse(sessionStorage.getItem("session") ?? "null");

/** @param {Session} given */
export function beginSession({ token, user, eauth, perms, rights, may_call }) {
  const whose = JSON.stringify([eauth, user]);
  if (sessionStorage.getItem("whose") !== whose) forgetDrafts();
  sessionStorage.clear();
  sessionStorage.setItem("whose", whose);
  sessionStorage.setItem("session", JSON.stringify({ token, user, eauth, perms, rights, may_call }));
}

/** The user's rights may have changed since they logged in. If they cannot be read, the view will say why. */
export async function refreshSession() {
  const known = session();
  const now = known && (await get("/v1/me").catch(() => null));
  if (now) sessionStorage.setItem("session", JSON.stringify({ ...known, ...now }));
}

/**
 * @param {string} [reason] What the login page tells the user.
 * @param {boolean} isLogout What they have typed is then forgotten.
 */
export function endSession(reason, isLogout = false) {
  const whose = sessionStorage.getItem("whose");
  sessionStorage.clear();
  if (reason) sessionStorage.setItem("ended", reason);
  if (whose && !isLogout) sessionStorage.setItem("whose", whose);
  reload();
  if (isLogout) forgetDrafts();
}

/** Why the session has ended, unless the user logged out. */
export const endOfSession = () => sessionStorage.getItem("ended");

/** @returns {never} */
function unreachable() {
  throw new Problem(0, { detail: "saltgate cannot be reached" });
}

/**
 * Gives a successful response, or throws a Problem. A 401 ends the session.
 * @param {string} method
 * @param {string} url
 * @param {Options} options
 */
export async function send(method, url, { signal, headers, body } = {}) {
  const token = session()?.token;
  const response = await fetch(withPrefix(url), {
    method,
    signal,
    cache: "no-store",
    body: typeof body === "object" ? writeJson(body) : body,
    headers: {
      ...(token && { Authorization: `Bearer ${token}` }),
      ...(body && { "Content-Type": "application/json" }),
      ...headers,
    },
  }).catch(unreachable);
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  if (response.status === 401 && token && token === session()?.token) endSession("Your session has ended.");
  throw new Problem(response.status, { detail: `the answer was HTTP ${response.status}`, ...problem });
}

/**
 * @param {string} method
 * @param {string} url
 * @param {Options} [options]
 * @returns {Promise<any>} The caller declares the type, which depends on the route.
 */
export const request = async (method, url, options) =>
  parseJson((await (await send(method, url, options)).text().catch(unreachable)) || "null");

/**
 * @param {string} url
 * @param {AbortSignal} [signal]
 */
export const get = (url, signal) => request("GET", url, { signal });

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Starts jobs under an Idempotency-Key, so that trying again after a lost reply runs nothing twice. */
export class JobStarter {
  /** The key. A draft keeps it with its form. */
  value = newKey();

  /** For when the next request is meant as another job. */
  renew = () => void (this.value = newKey());

  /**
   * @param {string} url
   * @param {object | string} [body]
   */
  async start(url, body) {
    try {
      const job = await request("POST", url, { body, headers: { "Idempotency-Key": this.value } });
      this.renew();
      return job;
    } catch (error) {
      // This key will never lead to a job, and the user is told that one may have run.
      if (error instanceof Problem && error.status === 409 && error.code === "outcome_unknown") this.renew();
      throw error;
    }
  }
}

/**
 * Saves a route's CSV as a file.
 * @param {string} url
 * @param {string} name
 */
export async function download(url, name) {
  const href = URL.createObjectURL(await (await send("GET", url, { headers: { Accept: "text/csv" } })).blob());
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/**
 * Runs a call that has one result, and gives its return.
 * @param {"local" | "wheel"} client
 * @param {{ fun: string } & Record<string, unknown>} body
 * @param {AbortSignal} [signal]
 */
export async function returnOf(client, body, signal) {
  /** @type {Job} */
  const job = await request("POST", `/v1/${client}`, { body, signal });
  const [result] = Object.values(job.results);
  if (result?.status === "succeeded") return result.return;
  throw new Error(`${body.fun}: ${typeof result?.return === "string" ? result.return : `see job ${job.jid}`}`);
}
