// Tells on every page that the database has gone back, until an admin resumes the work that is held.

import { get, session } from "./api.js";
import { fill, h } from "./dom.js";
import { notice, slot } from "./parts.js";
import { isAdmin } from "./rights.js";

/** @typedef {{ kind: string, name: string }} HeldWork */
/** @typedef {{ went_back_to: string | null, held: HeldWork[] }} Restore */

export const restoreNotice = slot();

/** @type {string | undefined} The token of the login that has asked. */
let askedBy;

/** @param {string} time */
const warning = (time) =>
  notice(
    "warn",
    h("strong", {}, `The database has gone back to ${new Date(time).toLocaleString()}. `),
    "What was done since is missing, and the rollouts, stacks, schedules and deliveries from before are held until an admin resumes them. ",
    isAdmin() && h("a", { href: "/ui/restore" }, "See the held work"),
  );

/**
 * Asks how things stand, and brings the notice up to date.
 * @param {AbortSignal} [signal]
 */
export async function readRestore(signal) {
  const token = session()?.token;
  /** @type {Restore} */
  const restore = await get("/v1/restore", signal);
  if (token === session()?.token) fill(restoreNotice, restore.went_back_to && warning(restore.went_back_to));
  return restore;
}

/** Asks once for each login. If no answer comes, the next view asks again. */
export function checkRestore() {
  const token = session()?.token;
  if (token === askedBy) return;
  askedBy = token;
  fill(restoreNotice);
  if (token) readRestore().catch((error) => error.isTransient && (askedBy = undefined));
}
