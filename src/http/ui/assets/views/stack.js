import { get, request } from "../lib/api.js";
import { coalesced, fill, h } from "../lib/dom.js";
import { hasEntries, number } from "../lib/format.js";
import { graph } from "../lib/graph.js";
import { output } from "../lib/output.js";
import {
  attempt,
  badge,
  button,
  confirmed,
  connectionNotice,
  facts,
  failure,
  heading,
  jobLink,
  muted,
  notice,
  row,
  section,
  slot,
  table,
  time,
  toneOf,
} from "../lib/parts.js";
import { path, reload } from "../lib/router.js";
import { follow } from "../lib/stream.js";

/** @typedef {import("../lib/api.js").Stack} Stack */

/** @param {Stack} stack */
function stackFacts({ status, reason, user, created_at, updated_at, resources }) {
  const all = Object.values(resources);
  const goal = status.replace(/_.*/, "_COMPLETE");
  const done = `${number(all.filter((resource) => resource.status === goal).length)} of ${number(all.length)}`;
  return [
    reason && notice(toneOf(status) === "bad" ? "bad" : "idle", reason),
    facts({ "Resources done": done, User: user, Created: time(created_at), Updated: time(updated_at) }),
  ];
}

/** @param {Stack} stack */
function stackDetails({ resources, outputs, parameters }) {
  const rows = Object.entries(resources).map(([name, { status, depends_on, jid, reason }]) => [
    h("code", {}, name),
    badge(status),
    depends_on.join(", "),
    jid && jobLink(jid),
    reason && muted(reason),
  ]);
  return [
    hasEntries(outputs) && section("Outputs", output(outputs)),
    section("Resources", table(["Resource", "Status", "Depends on", "Job", "Reason"], rows)),
    hasEntries(parameters) && section("Parameters", output(parameters)),
  ];
}

/** @param {import("../lib/router.js").Visit} visit */
export async function stackView({ id, signal }) {
  const url = path`/v1/stacks/${id}`;
  const [message, connection, summary, details] = [slot(), slot(), slot(), slot()];
  const status = h("span", { role: "status" });
  const picture = h("div", { class: "graph card", tabindex: 0 });
  const actions = row();
  let isInProgress = false;

  const retry = attempt(message, () => request("POST", `${url}/retry`).then(reload));
  const remove = attempt(message, async () => {
    const consequence = "Each resource's delete call runs, in the reverse order of the build.";
    if (!(await confirmed(`Delete the stack ${id}?`, consequence, "Delete the stack"))) return;
    await request("DELETE", url);
    reload();
  });

  /** @param {Stack} stack */
  function draw(stack) {
    isInProgress = stack.status.endsWith("_IN_PROGRESS");
    const canDelete = !["DELETE_IN_PROGRESS", "DELETE_COMPLETE"].includes(stack.status);
    fill(status, badge(stack.status));
    fill(
      actions,
      stack.status.endsWith("_FAILED") && button("Retry", retry),
      canDelete && button("Delete", remove, "danger"),
    );
    fill(summary, stackFacts(stack));
    fill(picture, graph(stack.resources));
    fill(details, stackDetails(stack));
  }

  // One read at a time, so that an older answer never replaces a newer one.
  let reading = Promise.resolve();
  const read = () => get(url, signal).then(draw);
  const refresh = () => (reading = reading.then(read, read));
  const showFailure = (/** @type {unknown} */ error) => fill(message, failure(error));

  await refresh();
  if (isInProgress) {
    // The events say when to look. The stack itself says what is so, even after a gap.
    const onEvent = coalesced(() => refresh().catch(showFailure));
    const isOver = () => refresh().then(() => !isInProgress);
    follow(`${url}/events`, { signal, onEvent, onConnection: connectionNotice(connection), isOver }).catch(showFailure);
  }
  return [heading(id, { beside: status, actions }), message, connection, summary, picture, details];
}
