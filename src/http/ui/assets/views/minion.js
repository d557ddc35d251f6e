import { get } from "../lib/api.js";
import { byName } from "../lib/format.js";
import { badge, empty, heading, jobLink, linkButton, section, table, time } from "../lib/parts.js";
import { path, search } from "../lib/router.js";
import { keyBadge } from "./minions.js";

/** @param {import("../lib/router.js").Visit} visit */
export async function minionView({ id, signal }) {
  /** @type {import("../lib/api.js").Minion} */
  const minion = await get(path`/v1/minions/${id}`, signal);
  const rows = Object.entries(minion.last_jobs)
    .sort(([, a], [, b]) => byName(b.ended_at, a.ended_at))
    .map(([fun, job]) => [jobLink(job.jid, fun), badge(job.status), time(job.ended_at)]);
  const actions = [
    linkButton("All its jobs", `/ui/jobs${search({ minion: id })}`),
    linkButton("Run on it", `/ui/run${search({ tgt: id, tgt_type: "list" })}`, "primary"),
  ];
  const none = empty("No jobs", "This minion has returned no job that you may see.");
  return [
    heading(id, { beside: keyBadge(minion), below: ["Last seen: ", time(minion.last_seen)], actions }),
    section("Last job of each function", rows.length ? table(["Function", "Result", "Returned"], rows) : none),
  ];
}
