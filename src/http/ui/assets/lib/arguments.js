// Reads a line of arguments as a shell and the `salt` command would, and writes one that reads back the same.

import { isRecord } from "./format.js";
import { orderedObject, readNumber, writeJson } from "./json.js";

const KEYWORD = /^([\p{L}_][\p{L}\p{N}_.-]*)=(?!=)(.*)$/su;

/**
 * Splits at spaces, and takes off the shell's quotes. Nothing is expanded.
 * @param {string} line
 */
function shellWords(line) {
  const piece = /'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^\s'"\\]+)|(\s+)/sy;
  const found = [];
  let word = null;
  while (piece.lastIndex < line.length) {
    const match = piece.exec(line);
    if (!match) throw new Error("a quote is not closed, or a backslash stands last");
    const [, single, double, escaped, bare, space] = match;
    if (space && word !== null) found.push(word);
    word = space ? null : (word ?? "") + (single ?? double?.replace(/\\(["\\$`])/g, "$1") ?? escaped ?? bare);
  }
  return word === null ? found : [...found, word];
}

/**
 * A YAML 1.1 scalar without quotes.
 * @param {string} text
 */
function readScalar(text) {
  if (/^(true|True|TRUE|yes|Yes|YES|on|On|ON)$/.test(text)) return true;
  if (/^(false|False|FALSE|no|No|NO|off|Off|OFF)$/.test(text)) return false;
  if (/^(null|Null|NULL|~)$/.test(text)) return null;
  return /^([-+]?\d+|([-+]?\d+\.\d*|\.\d+)([eE][-+]\d+)?)$/.test(text) ? readNumber(text) : text;
}

/**
 * YAML's flow style, which includes JSON. Throws on anything else.
 * @param {string} text
 */
function readFlowYaml(text) {
  const token = /\s*("(?:[^"\\]|\\.)*"|'(?:[^']|'')*'|[[\]{},:]|(?:[^[\]{},:]|:(?![\s[\]{},]))+)/gsy;
  const tokens = [...text.trim().matchAll(token)].map(([, found = ""]) => found.trim());
  const take = (/** @type {string} */ wanted) => tokens[0] === wanted && Boolean(tokens.shift());
  const expect = (/** @type {boolean} */ isThere) => {
    if (!isThere) throw new SyntaxError("not YAML's flow style");
  };
  /** @type {<T>(end: string, item: () => T) => T[]} */
  const until = (end, item) => {
    const items = [];
    while (!take(end)) {
      items.push(item());
      expect(take(",") || tokens[0] === end);
    }
    return items;
  };
  /** @returns {[string, unknown]} */
  const entry = () => {
    const key = String(value());
    expect(take(":"));
    return [key, value()];
  };
  /** @returns {unknown} */
  const value = () => {
    if (take("[")) return until("]", value);
    if (take("{")) return orderedObject(until("}", entry));
    const next = tokens.shift() ?? "";
    expect(/^([^\]},:'"]|'.*'$|".*"$)/s.test(next));
    if (next.startsWith('"')) return JSON.parse(next);
    return next.startsWith("'") ? next.slice(1, -1).replaceAll("''", "'") : readScalar(next);
  };
  const whole = value();
  expect(tokens.length === 0);
  return whole;
}

/**
 * A map in JSON or in YAML's flow style. An empty text is an empty map.
 * @param {string} text
 * @param {string} label Of its field.
 */
export function readMap(text, label) {
  try {
    const value = text.trim() ? readFlowYaml(text) : {};
    if (isRecord(value)) return value;
  } catch {
    // The message below says what to write.
  }
  throw new Error(`${label}: write one map in braces, as JSON or in YAML's flow style`);
}

/** @param {string} word */
function readValue(word) {
  if (word === "None") return null;
  try {
    return /^[[{"']/.test(word) ? readFlowYaml(word) : readScalar(word);
  } catch {
    // As in Salt, what is not YAML is text.
    return word;
  }
}

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
const isKeywordMap = (value) => isRecord(value) && value.__kwarg__ === true;

/** @param {Record<string, unknown>} keywords */
const entriesOf = (keywords) => Object.entries(keywords).filter(([name]) => name !== "__kwarg__");

/** @param {string[]} given */
function splitKeywords(given) {
  const arg = [];
  /** @type {[string, unknown][]} */
  const keywords = [];
  for (const word of given) {
    const [, name, text = word] = KEYWORD.exec(word) ?? [];
    const value = readValue(text);
    if (name) keywords.push([name, value]);
    else if (isKeywordMap(value)) keywords.push(...entriesOf(value));
    else arg.push(value);
  }
  return { arg, kwarg: orderedObject(keywords) };
}

/**
 * A line in which every word is `name=value`.
 * @param {string} line
 */
export function readKeywords(line) {
  const { arg, kwarg } = splitKeywords(shellWords(line));
  if (arg.length) throw new Error("each option is written as name=value");
  return kwarg;
}

/**
 * The `fun`, `arg` and `kwarg` of a call. As for `salt`, commas separate several functions and their arguments.
 * @param {string} functions
 * @param {string} line
 */
export function readCall(functions, line) {
  if (!functions.includes(",")) return { fun: functions.trim(), ...splitKeywords(shellWords(line)) };
  const names = functions.split(",").flatMap((name) => name.trim() || []);
  /** @type {string[][]} */
  const lists = [[]];
  for (const word of shellWords(line)) {
    if (word === ",") lists.push([]);
    else lists.at(-1)?.push(word);
  }
  if (lists.length > names.length) throw new Error("there are more lists of arguments than functions");
  const arg = names.map((_, index) => {
    const { arg, kwarg } = splitKeywords(lists[index] ?? []);
    return Object.keys(kwarg).length ? [...arg, { ...kwarg, __kwarg__: true }] : arg;
  });
  return { fun: names, arg, kwarg: {} };
}

/** @param {string} word */
const quote = (word) => (/^[\w@%+=:,./*-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** @param {unknown} value */
function writeValue(value) {
  const isBare = typeof value === "string" && readValue(value) === value && value !== "," && !/^=|\p{Cc}/u.test(value);
  return quote(isBare && !KEYWORD.test(value) ? value : writeJson(value));
}

/**
 * A name that Salt would not take for a keyword's, such as one with a space, goes into a marked map.
 * @param {Record<string, unknown>} keywords
 */
export const writeKeywords = (keywords) =>
  entriesOf(keywords)
    .map(([name, value]) =>
      KEYWORD.exec(`${name}=`)?.[1] === name
        ? `${quote(name)}=${writeValue(value)}`
        : writeValue({ [name]: value, __kwarg__: true }),
    )
    .join(" ");

/** @param {unknown[]} arg */
const writeList = (arg) =>
  arg.map((value) => (isKeywordMap(value) ? writeKeywords(value) : writeValue(value))).join(" ");

/** @param {{ fun: string | string[], arg: unknown[], kwarg: Record<string, unknown> }} call */
export function writeArguments({ fun, arg, kwarg }) {
  const lists = Array.isArray(fun) ? arg.map((list) => [list].flat()) : [arg];
  return `${lists.map(writeList).join(" , ")} ${writeKeywords(kwarg)}`.trim();
}

/**
 * A job's arguments as they could have been typed. Unlike `writeArguments` it does not mark a text that looks like a
 * number or a keyword, so it is not for sending.
 * @param {{ fun?: string | string[], arg: unknown[], kwarg: Record<string, unknown> }} call
 */
export function argumentsOf({ fun, arg, kwarg }) {
  const word = (/** @type {unknown} */ value) =>
    typeof value !== "string" ? writeJson(value) : value === "[redacted]" ? value : quote(value);
  const keywords = (/** @type {Record<string, unknown>} */ map) =>
    entriesOf(map).map(([name, value]) => `${name}=${word(value)}`);
  const words = (/** @type {unknown} */ list) =>
    [list].flat().flatMap((value) => (isKeywordMap(value) ? keywords(value) : word(value)));
  const lists = (Array.isArray(fun) ? arg : [arg]).map((list) => words(list).join(" "));
  return [lists.some(Boolean) ? lists.join(" , ") : "", ...keywords(kwarg)].join(" ").trim();
}

/**
 * A list of one function ends in a comma, since its job has another shape than that of the function alone.
 * @param {string | string[]} fun
 */
export const writeFunctions = (fun) => (Array.isArray(fun) && fun.length === 1 ? `${fun},` : fun.toString());

/**
 * The placeholder that stands in `text` for a lost value: saltgate's for a secret, or Salt's for a large value.
 * @param {string} text
 */
export const placeholderIn = (text) => ["[redacted]", "VALUE_TRIMMED"].find((word) => text.includes(word));

/** @param {string} text What is about to be sent. */
export function refusePlaceholders(text) {
  const found = placeholderIn(text);
  if (found) throw new Error(`The fields still hold ${found}, which is not the real value: type that in its place.`);
}
