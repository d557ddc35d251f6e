// Values as text.

import { isCollection, writeJson } from "./json.js";

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
export const isRecord = (value) => isCollection(value) && !Array.isArray(value);

/** @param {unknown} value */
export const hasEntries = (value) => isCollection(value) && Object.keys(value).length > 0;

/** @param {number} count */
export const number = (count) => count.toLocaleString("en");

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Orders `web2` before `web10`. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * @param {string} text
 * @param {number} maxLength
 */
export const clip = (text, maxLength) => (text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text);

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  if (milliseconds < 999.5) return `${Math.max(0, Math.round(milliseconds))} ms`;
  if (seconds < 60) return `${(milliseconds / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

/** @param {{ started_at: string, ended_at: string | null }} job */
export const took = (job) => (job.ended_at ? duration(Date.parse(job.ended_at) - Date.parse(job.started_at)) : "");

/** @param {string} time */
export function ago(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  const size = minutes < -1 ? -minutes : minutes;
  if (size < 1) return Date.parse(time) > Date.now() + 5000 ? "within a minute" : "just now";
  const hours = Math.floor(size / 60);
  const span = size < 60 ? `${size} min` : hours < 48 ? `${hours} h` : `${Math.floor(hours / 24)} days`;
  return minutes < 0 ? `in ${span}` : `${span} ago`;
}

/** @param {{ tgt: string | string[] | null, tgt_type: string | null }} job */
export const target = ({ tgt, tgt_type }) => [tgt ?? []].flat().join(tgt_type === "list" ? "," : " ");

const DEPLOY_OPTIONS = ["before", "after", "rollback", "order", "one_per"];

/** The fields of a job that hold its call's options. Each is there only if the call had it. */
const OPTIONS = [
  "batch",
  "subset",
  "timeout",
  "batch_wait",
  "failhard",
  "max_failures",
  "check",
  "deliver_within",
  "not_before",
  "not_after",
  "preview",
  ...DEPLOY_OPTIONS,
];

/**
 * @param {object} job
 * @returns {Record<string, unknown>}
 */
export const optionsOf = (job) => Object.fromEntries(Object.entries(job).filter(([name]) => OPTIONS.includes(name)));

/**
 * A job's options in two parts: its steps, rollback and order, which are too long for a line, and the others.
 * @param {object} job
 */
export function splitOptions(job) {
  const entries = Object.entries(optionsOf(job));
  return {
    deploy: Object.fromEntries(entries.filter(([name]) => DEPLOY_OPTIONS.includes(name))),
    others: Object.fromEntries(entries.filter(([name]) => !DEPLOY_OPTIONS.includes(name))),
  };
}

/**
 * Nested data as indented text, much as Salt prints it.
 * @param {unknown} value
 * @returns {string}
 */
export function outline(value) {
  if (typeof value === "string") return value || '""';
  if (!hasEntries(value)) return value === undefined ? "" : writeJson(value);
  const indented = (/** @type {unknown} */ inner) => outline(inner).replace(/\n$/, "").replaceAll("\n", "\n  ");
  if (Array.isArray(value)) return value.map((item) => `- ${indented(item)}`).join("\n");
  const lines = Object.entries(/** @type {object} */ (value)).map(([key, inner]) => {
    const text = indented(inner);
    return `${key}:${hasEntries(inner) || text.includes("\n") ? "\n  " : " "}${text}`;
  });
  return lines.join("\n");
}
