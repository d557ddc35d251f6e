// Builds elements. A string always becomes a text node, so nothing that a minion says can become markup.

import { withPrefix } from "./router.js";

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/** @param {Child[]} children */
const nonEmpty = (children) => /** @type {(Node | string)[]} */ (children.flat().filter(Boolean));

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function under `onclick` listens for `click`.
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (typeof value === "string" && (name === "href" || name === "src"))
      element.setAttribute(name, withPrefix(value));
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  for (const child of nonEmpty(children)) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {Element | null} control */
const focusKey = (control) =>
  control?.getAttribute("data-key") ?? control?.getAttribute("href") ?? control?.textContent;

/**
 * Replaces an element's children. If the focus was among them, it moves to the control that takes its place.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) ? focusKey(document.activeElement) : null;
  parent.replaceChildren();
  build(parent, {}, children);
  if (!focused) return;
  const controls = /** @type {NodeListOf<HTMLElement>} */ (parent.querySelectorAll("a, button, summary"));
  [...controls].find((control) => focusKey(control) === focused)?.focus({ preventScroll: true });
}

/**
 * Makes `wanted` the children of `parent`. Those that are in place are not touched, and keep focus and selection.
 * @param {Element} parent
 * @param {Element[]} wanted
 */
export function arrange(parent, wanted) {
  const kept = new Set(wanted);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  wanted.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

/**
 * Gives a function that runs `work` soon, once, however often it is called until then.
 * @param {() => unknown} work
 */
export function throttled(work) {
  let isScheduled = false;
  return () => {
    if (isScheduled) return;
    isScheduled = true;
    setTimeout(() => {
      isScheduled = false;
      work();
    }, 150);
  };
}
