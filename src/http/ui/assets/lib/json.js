// JSON that is read and written without a change. JSON.parse turns 2.0 into 2, rounds long integers, and moves keys
// such as "80" to the front. To Python, and so to a minion, each of those is another value.

/** A number that JavaScript's own would not write back as it is. */
export class ExactNumber {
  #text;

  /** @param {string} text */
  constructor(text) {
    this.#text = text;
  }

  toString() {
    return this.#text;
  }
}

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown> | unknown[]}
 */
export const isCollection = (value) => value instanceof Object && !(value instanceof ExactNumber);

/**
 * A decimal number of JSON or YAML. It is spelled so that both read it as the same type: 1e5 as 1.0e+5.
 * @param {string} text
 */
export function readNumber(text) {
  if (String(Number(text)) === text && !text.includes("e")) return Number(text);
  const [, minus = "", whole, fraction, exponent] = /^(?:\+|(-))?0*(\d*)(?:\.(\d*))?(?:[eE](.+))?$/.exec(text) ?? [];
  const isFloat = fraction !== undefined || exponent !== undefined;
  const power = exponent ? `e${exponent.replace(/^(?=\d)/, "+")}` : "";
  const spelled = isFloat ? `${minus}${whole || 0}.${fraction || 0}${power}` : whole ? minus + whole : "0";
  return String(Number(spelled)) === spelled && !power ? Number(spelled) : new ExactNumber(spelled);
}

/**
 * An object whose keys stay in the order of `entries`.
 * @param {[string, unknown][]} entries
 * @returns {Record<string, unknown>}
 */
export function orderedObject(entries) {
  const object = Object.fromEntries(entries);
  if (!entries.some(([key]) => /^\d+$/.test(key))) return object;
  const keys = [...new Set(entries.map(([key]) => key))];
  return new Proxy(object, { ownKeys: () => keys });
}

/**
 * @param {string} text
 * @returns {any}
 */
export function parseJson(text) {
  // This checks the syntax. It also is the answer, unless the text may hold something that it changes.
  const quick = JSON.parse(text);
  if (!/(?:^|[:,[])\s*(?:-?\d{16}|-?\d+[.eE])|"\d+"\s*:/.test(text)) return quick;

  const token = /[\s,:]*([[\]{}"]|[^\s,\]}]+)/y;
  const next = () => token.exec(text)?.[1] ?? "";
  const string = () => {
    const start = token.lastIndex;
    let end = start;
    while (text[end] !== '"') end += text[end] === "\\" ? 2 : 1;
    token.lastIndex = end + 1;
    return JSON.parse(text.slice(start - 1, end + 1));
  };
  /** @type {(first: string) => unknown} */
  const value = (first) => {
    if (first === '"') return string();
    if (first !== "[" && first !== "{") return /^[tfn]/.test(first) ? JSON.parse(first) : readNumber(first);
    /** @type {any[]} */
    const items = [];
    for (let start = next(); start !== "]" && start !== "}"; start = next()) {
      items.push(first === "[" ? value(start) : [string(), value(next())]);
    }
    return first === "[" ? items : orderedObject(items);
  };
  return value(next());
}

/**
 * @param {unknown} value
 * @param {string} newline With "\n", each item gets a line of its own.
 * @returns {string}
 */
export function writeJson(value, newline = "") {
  if (!isCollection(value)) return value instanceof ExactNumber ? String(value) : JSON.stringify(value ?? null);
  const inner = newline && `${newline}  `;
  const items = Array.isArray(value)
    ? value.map((item) => writeJson(item, inner))
    : Object.entries(value)
        .filter(([, item]) => item !== undefined)
        .map(([key, item]) => `${JSON.stringify(key)}:${inner && " "}${writeJson(item, inner)}`);
  const body = items.length ? inner + items.join(`,${inner}`) + newline : "";
  return Array.isArray(value) ? `[${body}]` : `{${body}}`;
}
