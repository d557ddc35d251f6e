import { download } from "../lib/api.js";
import { changeTables, incompleteNotice } from "../lib/changes.js";
import { pagedList } from "../lib/paged.js";
import { anyOf, attempt, button, empty, field, filters, heading, input, select, slot } from "../lib/parts.js";
import { search } from "../lib/router.js";

/** @param {import("../lib/router.js").Visit} visit */
export async function changesView(visit) {
  const { query } = visit;
  const changeTable = changeTables();
  const none = () =>
    query.size
      ? empty("No change matches", "A minion, a name and an SLS take a glob, such as web* or /etc/nginx/*.")
      : empty("No changes", "A state shows here when it changes something or fails, and a grain when it changes.");
  const list = await pagedList(
    "/v1/changes",
    visit,
    (/** @type {import("../lib/changes.js").Change[]} */ changes, page) => [
      incompleteNotice(page),
      changes.length ? changeTable(changes) : none(),
    ],
  );
  const [message, filter] = [slot(), search({ ...Object.fromEntries(query), cursor: null })];
  const text = (/** @type {string} */ name, placeholder = "Any") =>
    input(name, { value: query.get(name), placeholder });
  const actions = button(
    "Export CSV",
    attempt(message, () => download(`/v1/changes${filter}`, "changes.csv")),
  );
  return [
    heading("Changes", { subtitle: "States that changed or failed, and grains that changed, newest first.", actions }),
    filters(
      field("Minion", text("minion")),
      field("Name", text("name", "/etc/nginx/*")),
      field("SLS", text("sls")),
      field("Kind", select("kind", anyOf("state", "grain"), query.get("kind"))),
      field("Outcome", select("outcome", anyOf("changed", "failed"), query.get("outcome"))),
      field("Since (UTC)", text("since", "2026-12-22")),
      field("Before (UTC)", text("until", "2026-12-23")),
      field("Master", text("master")),
    ),
    message,
    list,
  ];
}
