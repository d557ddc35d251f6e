// Values as text.

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
export const isRecord = (value) => value instanceof Object && !Array.isArray(value);

/** @param {unknown} value */
export const hasEntries = (value) => value instanceof Object && Object.keys(value).length > 0;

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
 * @param {number} most
 */
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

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
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / (24 * 60))} days ago`;
}

/** @param {{ tgt: string | string[] | null, tgt_type: string | null }} job */
export const target = ({ tgt, tgt_type }) => [tgt ?? []].flat().join(tgt_type === "list" ? "," : " ");

/**
 * A job's arguments for the eye: a string stands as it is.
 * @param {{ arg: unknown[], kwarg: Record<string, unknown> }} job
 */
export function argumentsOf({ arg, kwarg }) {
  const text = (/** @type {unknown} */ value) => (typeof value === "string" ? value : JSON.stringify(value));
  return [...arg.map(text), ...Object.entries(kwarg).map(([name, value]) => `${name}=${text(value)}`)].join("  ");
}

/**
 * Nested data in outline, much as Salt prints it.
 * @param {unknown} value
 * @returns {string}
 */
export function outline(value) {
  if (typeof value === "string") return value || '""';
  if (!hasEntries(value)) return JSON.stringify(value) ?? "";
  const indented = (/** @type {unknown} */ inner) => outline(inner).replace(/\n$/, "").replaceAll("\n", "\n  ");
  if (Array.isArray(value)) return value.map((item) => `- ${indented(item)}`).join("\n");
  const lines = Object.entries(/** @type {object} */ (value)).map(([key, inner]) => {
    const text = indented(inner);
    return `${key}:${hasEntries(inner) || text.includes("\n") ? "\n  " : " "}${text}`;
  });
  return lines.join("\n");
}
