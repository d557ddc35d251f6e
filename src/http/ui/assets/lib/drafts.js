// Keeps what was typed into a form, for when the user comes back to it or logs in again. It may hold secrets, so it
// stays in memory, but for the moment in which the browser is away at the sign-on provider.

import { entryKey } from "./router.js";

const MAX_DRAFTS = 50;

/** @type {Map<string, string[]>} By the entry of the browser's history. */
const drafts = new Map(JSON.parse(sessionStorage.getItem("drafts") ?? "[]"));
sessionStorage.removeItem("drafts");

export const forgetDrafts = () => drafts.clear();

export const keepDraftsOverReload = () => sessionStorage.setItem("drafts", JSON.stringify([...drafts]));

/**
 * Gives the controls the values that they had when the user left this view, and tells whether it did.
 * @param {{ value: string }[]} controls
 * @param {AbortSignal} signal The view's.
 * @param {{ value: string }[]} companions Kept with a draft, and no reason for one.
 */
export function keepDraft(controls, signal, companions = []) {
  const [key, all] = [entryKey(), [...controls, ...companions]];
  const [fresh, values] = [controls.map((control) => control.value), drafts.get(key)];
  if (values) all.forEach((control, index) => (control.value = values[index] ?? ""));
  signal.addEventListener("abort", () => {
    drafts.delete(key);
    if (controls.every((control, index) => control.value === fresh[index])) return;
    drafts.set(
      key,
      all.map((control) => control.value),
    );
    for (const oldest of [...drafts.keys()].slice(0, -MAX_DRAFTS)) drafts.delete(oldest);
  });
  return Boolean(values);
}
