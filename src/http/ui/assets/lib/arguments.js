// Reads a line of arguments as a shell and the `salt` command would, and writes one that reads back the same.

import { isRecord } from "./format.js";

const KEYWORD = /^([\p{L}_][\p{L}\p{N}_.-]*)=(?!=)(.*)$/su;

/**
 * Splits at spaces, and takes off the shell's quotes. Nothing is expanded.
 * @param {string} line
 */
function words(line) {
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
 * A YAML 1.1 scalar without quotes. A number that a double would round, such as a jid, stays text.
 * @param {string} text
 */
function plain(text) {
  if (/^(true|True|TRUE|yes|Yes|YES|on|On|ON)$/.test(text)) return true;
  if (/^(false|False|FALSE|no|No|NO|off|Off|OFF)$/.test(text)) return false;
  if (/^(null|Null|NULL|~)$/.test(text)) return null;
  const isNumber = /^[-+]?\d+(\.\d*(e[-+]\d+)?)?$/.test(text) && Math.abs(Number(text)) <= Number.MAX_SAFE_INTEGER;
  return isNumber ? Number(text) : text;
}

/**
 * YAML's flow style, which includes JSON. Throws on anything else.
 * @param {string} text
 */
function flow(text) {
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
  const entry = () => {
    const key = String(value());
    expect(take(":"));
    return [key, value()];
  };
  /** @returns {unknown} */
  const value = () => {
    if (take("[")) return until("]", value);
    if (take("{")) return Object.fromEntries(until("}", entry));
    const next = tokens.shift() ?? "";
    expect(/^([^\]},:'"]|'.*'$|".*"$)/s.test(next));
    if (next.startsWith('"')) return JSON.parse(next);
    return next.startsWith("'") ? next.slice(1, -1).replaceAll("''", "'") : plain(next);
  };
  const whole = value();
  expect(tokens.length === 0);
  return whole;
}

/** @param {string} word */
function readValue(word) {
  if (word === "None") return null;
  try {
    return /^[[{"']/.test(word) ? flow(word) : plain(word);
  } catch {
    // As in Salt, what is not YAML is text.
    return word;
  }
}

/** @param {string[]} given */
function sort(given) {
  const matches = given.map((word) => KEYWORD.exec(word));
  return {
    arg: given.filter((_, index) => !matches[index]).map(readValue),
    kwarg: Object.fromEntries(matches.flatMap((match) => (match ? [[match[1], readValue(match[2] ?? "")]] : []))),
  };
}

/**
 * The `fun`, `arg` and `kwarg` of a call. Commas part several functions, and lone commas their arguments.
 * @param {string} functions
 * @param {string} line
 */
export function readCall(functions, line) {
  const names = functions.split(",").map((name) => name.trim());
  if (names.length === 1) return { fun: functions.trim(), ...sort(words(line)) };
  /** @type {string[][]} */
  const lists = [[]];
  for (const word of words(line)) {
    if (word === ",") lists.push([]);
    else lists.at(-1)?.push(word);
  }
  if (lists.length > names.length) throw new Error("there are more lists of arguments than functions");
  const arg = names.map((_, index) => {
    const { arg, kwarg } = sort(lists[index] ?? []);
    return Object.keys(kwarg).length ? [...arg, { ...kwarg, __kwarg__: true }] : arg;
  });
  return { fun: names, arg, kwarg: {} };
}

/** @param {string} word */
const quote = (word) => (/^[\w@%+=:,./*-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** @param {unknown} value */
function writeValue(value) {
  const isBare = typeof value === "string" && readValue(value) === value && value !== "," && !/^=|\p{Cc}/u.test(value);
  return quote(isBare && !KEYWORD.test(value) ? value : JSON.stringify(value));
}

/** @param {Record<string, unknown>} kwarg */
const writeKeywords = (kwarg) =>
  Object.entries(kwarg).flatMap(([name, value]) => (name === "__kwarg__" ? [] : `${quote(name)}=${writeValue(value)}`));

/** @param {unknown[]} arg */
const writeList = (arg) =>
  arg.flatMap((value) => (isRecord(value) && value.__kwarg__ === true ? writeKeywords(value) : writeValue(value)));

/** @param {{ fun: string | string[], arg: unknown[], kwarg: Record<string, unknown> }} call */
export function writeArguments({ fun, arg, kwarg }) {
  const lists = Array.isArray(fun) ? arg.map((list) => [list].flat()) : [arg];
  return [lists.map((list) => writeList(list).join(" ")).join(" , "), ...writeKeywords(kwarg)].join(" ").trim();
}
