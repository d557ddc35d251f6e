import { get, request, session } from "../lib/api.js";
import { throttled, fill, h } from "../lib/dom.js";
import { hasEntries, number } from "../lib/format.js";
import { graph } from "../lib/graph.js";
import { output } from "../lib/output.js";
import {
  attempt,
  badge,
  button,
  confirmed,
  connectionNotice,
  disclosure,
  facts,
  field,
  input,
  linkButton,
  resourceStatus,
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
import { isAdmin } from "../lib/rights.js";
import { path, reload, search } from "../lib/router.js";
import { follow, poll } from "../lib/stream.js";

/** @typedef {import("../lib/api.js").Stack} Stack */

/** @param {Stack} stack */
function stackFacts({ id, status, reason, user, created_at, updated_at, resources }) {
  const all = Object.values(resources);
  // A resource that was never made has nothing to delete.
  const isDone = (/** @type {import("../lib/api.js").Resource} */ own) =>
    status.startsWith("DELETE")
      ? status === "DELETE_COMPLETE" || own.status === "DELETE_COMPLETE" || !own.begun
      : /^(CRE|UPD)ATE_COMPLETE$/.test(own.status);
  const done = `${number(all.filter(isDone).length)} of ${number(all.length)}`;
  return [
    reason && notice(toneOf(status) === "bad" ? "bad" : "idle", reason),
    facts({
      [status.startsWith("DELETE") ? "Resources gone" : "Resources made"]: done,
      User: user,
      Created: time(created_at),
      Updated: time(updated_at),
      Id: h("code", {}, id),
    }),
  ];
}

/** @param {Stack} stack */
function stackDetails({ resources, outputs, parameters, template }) {
  const rows = Object.entries(resources).map(([name, resource]) => {
    const { depends_on, jid, reason, waiting } = resource;
    const why = waiting
      ? ["Waits for ", h("code", {}, waiting.tag), ". Its time is up ", time(waiting.deadline), "."]
      : reason && muted(reason);
    return [h("code", {}, name), badge(resourceStatus(resource)), depends_on.join(", "), jid && jobLink(jid), why];
  });
  return [
    hasEntries(outputs) && section("Outputs", output(outputs)),
    section("Resources", table(["Resource", "Status", "Depends on", "Job", "Reason"], rows)),
    hasEntries(parameters) && section("Parameters", output(parameters)),
    template && disclosure("more", "Template", () => output(template)),
  ];
}

/** @param {import("../lib/router.js").Visit} visit */
export async function stackView({ id: name, signal }) {
  const url = path`/v1/stacks/${name}`;
  /** @type {Stack} */
  const first = await get(url, signal);
  // Another stack may take the name while this page is open.
  const sameStack = search({ id: first.id });
  const [message, connection, summary, details] = [slot(), slot(), slot(), slot()];
  const status = h("span", { role: "status" });
  const picture = h("div", { class: "graph card", tabindex: 0, role: "group", "aria-label": "Graph" });
  const actions = row();
  let [isInProgress, isFollowed, drawn] = [false, false, ""];

  const retry = attempt(message, () => request("POST", `${url}/retry${sameStack}`).then(reload));
  const remove = attempt(message, async () => {
    const consequence = "Each resource's delete call runs, in the reverse order of the build.";
    if (!(await confirmed(`Delete the stack ${name}?`, consequence, "Delete the stack"))) return;
    await request("DELETE", url + sameStack);
    reload();
  });

  const takeOver = attempt(message, async () => {
    const to = input("to", { class: "mono", placeholder: "You" });
    const consequence = ["Its calls will run as its new owner.", field("New owner", to, "Such as key:ci or local:ann")];
    if (!(await confirmed(`Give the stack ${name} a new owner?`, consequence, "Change the owner", "primary"))) return;
    await request("POST", `${url}/take-over${sameStack}`, { body: { to: to.value.trim() || undefined } }).then(reload);
  });
  const force = attempt(message, async () => {
    const consequence = "No delete call runs. All that it has made stays on the minions, and saltgate forgets it.";
    if (!(await confirmed(`Force the delete of ${name}?`, consequence, "Force the delete"))) return;
    await request("DELETE", url + search({ id: first.id, force: "true" })).then(reload);
  });

  /** @param {Stack} stack */
  function draw(stack) {
    if (drawn === stack.updated_at + stack.user) return;
    drawn = stack.updated_at + stack.user;
    const isOwn = stack.user === session()?.user && stack.eauth === session()?.eauth;
    isInProgress = stack.status.endsWith("_IN_PROGRESS");
    const canDelete = !["DELETE_IN_PROGRESS", "DELETE_COMPLETE"].includes(stack.status);
    fill(status, badge(stack.status));
    fill(
      actions,
      stack.status.endsWith("_FAILED") && button("Retry", retry),
      isOwn &&
        !isInProgress &&
        !stack.status.startsWith("DELETE") &&
        linkButton("Update", `/ui/new-stack${search({ update: name })}`),
      !isInProgress && canDelete && isAdmin() && button(isOwn ? "Hand over" : "Take over", takeOver),
      canDelete && button("Delete", remove, "danger"),
      stack.status === "DELETE_FAILED" && isAdmin() && button("Force the delete", force, "danger"),
    );
    fill(summary, stackFacts(stack));
    fill(picture, graph(stack.resources));
    fill(details, stackDetails(stack));
    if (isInProgress && !isFollowed) followToEnd();
  }

  // One read at a time, so that an older answer never replaces a newer one.
  let reading = Promise.resolve();
  const read = () => get(url + sameStack, signal).then(draw);
  const refresh = () => (reading = reading.then(read, read));
  const showFailure = (/** @type {unknown} */ error) => fill(message, failure(error));

  function followToEnd() {
    isFollowed = true;
    // An event only triggers a new read of the stack, so a missed event does no harm.
    const onEvent = throttled(() => refresh().catch(showFailure));
    const isOver = () => refresh().then(() => !isInProgress);
    follow(`${url}/events`, { signal, onEvent, onConnection: connectionNotice(connection), isOver })
      .catch(showFailure)
      .finally(() => (isFollowed = false));
  }

  draw(first);
  // Someone else may retry, update or delete it.
  poll(
    signal,
    () =>
      isFollowed ||
      refresh().then(
        () => fill(connection),
        (error) => fill(connection, failure(error)),
      ),
  );
  return [heading(name, { status, actions }), message, connection, summary, picture, details];
}
