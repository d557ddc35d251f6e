// Function names for the run form. Asking a minion is a job, so that happens only on demand, and once in a session.

import { get, returnOf } from "./api.js";
import { byName } from "./format.js";

/** @type {Record<string, string[]>} */
const COMMON = {
  local: ["cmd.run", "grains.items", "state.apply", "sys.doc", "test.echo", "test.ping"],
  runner: ["jobs.active", "jobs.lookup_jid", "manage.down", "manage.status", "manage.up", "state.orchestrate"],
  wheel: ["key.accept", "key.delete", "key.list_all", "key.reject"],
};

/** @returns {string[]} */
export const minionFunctions = () => JSON.parse(sessionStorage.getItem("functions") ?? "[]");

/**
 * @param {string} client
 * @param {import("./api.js").JobSummary[]} recent
 */
export function suggestions(client, recent) {
  const used = recent.filter((job) => job.client === client).flatMap((job) => job.fun);
  const known = client === "local" && minionFunctions().length ? minionFunctions() : (COMMON[client] ?? []);
  return [...new Set([...used, ...known])].sort(byName);
}

/** Asks the minion that was seen last, as the one most likely to answer. */
export async function askForFunctions() {
  /** @type {import("./api.js").Page<import("./api.js").Minion>} */
  const { items } = await get("/v1/minions");
  const [minion] = items
    .filter(({ accepted }) => accepted)
    .sort((a, b) => byName(b.last_seen ?? "", a.last_seen ?? ""));
  if (!minion) throw new Error("there is no minion to ask");
  const names = await returnOf("local", { tgt: [minion.id], tgt_type: "list", fun: "sys.list_functions" });
  sessionStorage.setItem("functions", JSON.stringify([names].flat().filter((name) => typeof name === "string")));
}
