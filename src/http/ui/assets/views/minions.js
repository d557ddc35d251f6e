import { h } from "../lib/dom.js";
import { pagedList } from "../lib/paged.js";
import {
  badge,
  empty,
  field,
  filters,
  heading,
  input,
  jobLink,
  linkButton,
  minionLink,
  muted,
  row,
  table,
  time,
} from "../lib/parts.js";
import { navigate, path } from "../lib/router.js";

/** @typedef {import("../lib/api.js").Minion} Minion */

/** @param {Minion} minion */
export const keyBadge = (minion) => badge(minion.accepted ? "accepted" : "not_accepted");

/** @param {import("../lib/api.js").LastJob | undefined} job */
const lastJob = (job) => (job ? row(badge(job.status), jobLink(job.jid), time(job.ended_at)) : muted("never"));

/** @param {import("../lib/router.js").Visit} visit */
export async function minionsView(visit) {
  const fun = visit.query.get("fun");
  const list = await pagedList("/v1/minions", visit, (/** @type {Minion[]} */ minions) => {
    const rows = minions.map((minion) => [
      minionLink(minion.id),
      keyBadge(minion),
      time(minion.last_seen),
      ...(fun ? [lastJob(Object.values(minion.last_jobs)[0])] : []),
    ]);
    if (rows.length) return table(["Minion", "Key", "Last seen", ...(fun ? [`Last ${fun}`] : [])], rows);
    return empty("No minions", "A minion shows here once its key is accepted.", linkButton("See the keys", "/ui/keys"));
  });

  const id = input("id", { required: true, placeholder: "A minion's id", "aria-label": "A minion's id" });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    navigate(path`/ui/minions/${id.value.trim()}`);
  };
  const actions = h("form", { class: "inline", onsubmit }, id, h("button", { class: "button" }, "Open"));
  return [
    heading("Minions", { below: "A minion counts as seen when it returns a job.", actions }),
    filters(field("Show the last job of", input("fun", { value: fun, placeholder: "state.apply" }))),
    list,
  ];
}
