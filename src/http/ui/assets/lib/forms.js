// Pieces of the forms that take a document.

import { h } from "./dom.js";
import { button, notice, row } from "./parts.js";

/**
 * @param {string} name
 * @param {string} text
 * @param {import("./dom.js").Attributes} attributes
 */
export const textArea = (name, text, attributes = {}) =>
  h("textarea", { name, class: "mono", rows: 18, spellcheck: "false", wrap: "off", ...attributes }, text);

/** For the name of a stack, an action or a webhook. */
export const NAME = { class: "mono", pattern: "[A-Za-z0-9_][A-Za-z0-9_.\\-]*", title: "Letters, digits, _, - and ." };

/** @param {string} text */
export const linesOf = (text) => text.split(/\r?\n/).filter((line) => line.trim());

/** @param {string} text Globs, with spaces or commas between them. */
export const globsOf = (text) => text.match(/(?:\[[^\]\s]*\]|[^\s,])+/g) ?? [];

/**
 * Shows a secret that cannot be read again.
 * @param {string} what
 * @param {string} secret
 */
export function secretNotice(what, secret) {
  const copy = navigator.clipboard && button("Copy", () => navigator.clipboard.writeText(secret));
  const shown = row(h("code", { class: "secret" }, secret), copy);
  return notice("good", `Keep ${what} now: it cannot be shown again.`, shown);
}
