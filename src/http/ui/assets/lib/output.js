// What a minion, an event or a stack has to say, as text.

import { fill, h } from "./dom.js";
import { counted, outline } from "./format.js";
import { button } from "./parts.js";

/** Laying out much more than this makes the page stutter. */
const INITIAL_CHARACTERS = 20_000;

/**
 * A state's changes, with the lines of a diff in colour.
 * @param {unknown} changes
 */
export function changesOutput(changes) {
  const text = outline(changes);
  if (!text.includes("diff:") || text.length > INITIAL_CHARACTERS) return output(changes);
  const tone = (/** @type {string} */ line) =>
    (line.startsWith("  +") && "added") || (line.startsWith("  -") && "removed");
  const lines = text.split("\n").map((line) => h("span", { class: tone(line) }, `${line}\n`));
  return h("pre", { class: "output" }, lines);
}

/** @param {unknown} value */
export function output(value) {
  const text = outline(value);
  const block = h("pre", { class: "output" }, text.slice(0, INITIAL_CHARACTERS));
  if (text.length > INITIAL_CHARACTERS) {
    const showAll = () => fill(block, text);
    block.append("\n", button(`Show all ${counted(text.length, "character")}`, showAll, "link"));
  }
  return block;
}
