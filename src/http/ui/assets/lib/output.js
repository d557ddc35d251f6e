// What a minion, an event or a stack has to say, as text.

import { fill, h } from "./dom.js";
import { counted, outline } from "./format.js";
import { button } from "./parts.js";

/** Laying out much more than this makes the page stutter. */
const CHARACTERS_AT_FIRST = 20_000;

/** @param {unknown} value */
export function output(value) {
  const text = outline(value);
  const block = h("pre", { class: "output" }, text.slice(0, CHARACTERS_AT_FIRST));
  if (text.length > CHARACTERS_AT_FIRST) {
    const showAll = () => fill(block, text);
    block.append("\n", button(`Show all ${counted(text.length, "character")}`, showAll, "link"));
  }
  return block;
}
