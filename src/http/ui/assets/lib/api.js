// The client of /v1, and the session that it acts in.

import { reload } from "./router.js";

/** @typedef {{ token: string, user: string, eauth: string }} Session */
/** @typedef {"pending" | "succeeded" | "failed" | "no_response" | "cancelled"} ResultStatus */
/** @typedef {{ status: ResultStatus, return?: unknown, retcode?: number }} Result */
/** @typedef {Record<ResultStatus | "total", number>} Counts */

/**
 * @typedef {object} JobSummary
 * @property {string} jid
 * @property {string} client
 * @property {string} origin
 * @property {string | null} user
 * @property {string | string[]} fun
 * @property {unknown[]} arg
 * @property {Record<string, unknown>} kwarg
 * @property {string | string[] | null} tgt
 * @property {string | null} tgt_type
 * @property {Record<string, unknown>} metadata
 * @property {string} status
 * @property {string} started_at
 * @property {string | null} ended_at
 * @property {Counts} counts
 */

/** @typedef {JobSummary & { results: Record<string, Result> }} Job */
/** @typedef {{ jid: string, status: ResultStatus, ended_at: string }} LastJob */
/** @typedef {{ id: string, accepted: boolean, last_seen: string | null, last_jobs: Record<string, LastJob> }} Minion */
/** @typedef {{ status: string, reason?: string, jid?: string, depends_on: string[] }} Resource */
/** @typedef {{ name: string, status: string, reason?: string, user: string, created_at: string, updated_at: string }} StackSummary */
/** @typedef {StackSummary & { resources: Record<string, Resource>, parameters: unknown, outputs: unknown }} Stack */

/**
 * @template T
 * @typedef {{ items: T[], next: string | null }} Page
 */

/** @typedef {{ signal?: AbortSignal, headers?: Record<string, string>, body?: object | string }} Options */

/** A refusal by the gateway, or with status 0 the lack of an answer. */
export class Problem extends Error {
  /**
   * @param {number} status
   * @param {{ detail: string, errors?: { path: string, detail: string }[] }} body
   */
  constructor(status, { detail, errors = [] }) {
    super(detail);
    this.status = status;
    this.errors = errors;
  }

  /** Whether the same request may do better later. */
  get isPassing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** @returns {Session | null} */
export const session = () => JSON.parse(sessionStorage.getItem("session") ?? "null");

/** @param {Session} given */
export function beginSession({ token, user, eauth }) {
  sessionStorage.clear();
  sessionStorage.setItem("session", JSON.stringify({ token, user, eauth }));
  reload();
}

/** @param {string} [reason] What the login page tells the user. */
export function endSession(reason) {
  sessionStorage.clear();
  if (reason) sessionStorage.setItem("ended", reason);
  reload();
}

/**
 * Keeps the digits of an integer that a double would round, such as a jid or an inode, where the browser can.
 * @param {string} text
 */
export function parseJson(text) {
  const { rawJSON } = /** @type {{ rawJSON?: (text: string) => unknown }} */ (JSON);
  if (!rawJSON || !/[:,[]\s*-?\d{16}/.test(text)) return JSON.parse(text);
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const keepDigits = (_, value, context) =>
    context && Number.isInteger(value) && !Number.isSafeInteger(value) ? rawJSON(context.source) : value;
  return JSON.parse(text, keepDigits);
}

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
  const response = await fetch(url, {
    method,
    signal,
    cache: "no-store",
    body: typeof body === "object" ? JSON.stringify(body) : body,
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
 * @returns {Promise<any>} The shape is the route's, and the caller names it.
 */
export const request = async (method, url, options) =>
  parseJson((await (await send(method, url, options)).text().catch(unreachable)) || "null");

/**
 * @param {string} url
 * @param {AbortSignal} [signal]
 */
export const get = (url, signal) => request("GET", url, { signal });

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
