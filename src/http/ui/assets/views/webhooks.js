import { get, request } from "../lib/api.js";
import { readKeywords, writeKeywords } from "../lib/arguments.js";
import { fill, h } from "../lib/dom.js";
import { keepDraft } from "../lib/drafts.js";
import { clip, number } from "../lib/format.js";
import { NAME, globsOf, secretNotice } from "../lib/forms.js";
import { liveView, pagedList } from "../lib/paged.js";
import {
  attempt,
  badge,
  button,
  confirmed,
  empty,
  facts,
  field,
  heading,
  input,
  linkButton,
  muted,
  notice,
  row,
  section,
  select,
  slot,
  table,
  time,
} from "../lib/parts.js";
import { navigate, path, search } from "../lib/router.js";

/** @typedef {{ name: string, url: string, tags: string[], match: Record<string, unknown>, format: string, user: string, disabled?: string, pending: number, dropped: number }} Webhook */
/** @typedef {{ at: string, delivered: boolean, status: number | null, answer: string }} Attempt */
/** @typedef {{ tag: string, status: string, queued_at: string, next_attempt_at?: string, attempts: Attempt[] }} Delivery */

const FORMATS = { event: "The event, as JSON", text: "One line, for Slack or Mattermost" };

/** @param {Webhook} hook */
const stateOf = ({ disabled }) => (disabled ? badge("off", "bad") : badge("on", "good"));

/** @param {Attempt} attempt */
const answerOf = ({ status, answer }) => clip(`${status ?? ""} ${answer}`.trim(), 160);

/** @param {import("../lib/router.js").Visit} visit */
export async function webhooksView({ signal }) {
  const add = () => linkButton("New webhook", "/ui/new-webhook", "primary");
  const hookRow = (/** @type {Webhook} */ hook) => [
    h("a", { class: "mono", href: path`/ui/webhooks/${hook.name}` }, hook.name),
    stateOf(hook),
    hook.url,
    h("code", {}, clip(hook.tags.join(" "), 80)),
    number(hook.pending),
  ];
  const list = await liveView("/v1/webhooks", signal, (/** @type {{ items: Webhook[] }} */ { items }) =>
    items.length
      ? table(["Webhook", "State", "To", "Tags", "Pending"], items.map(hookRow))
      : empty("No webhooks", "A webhook tells a chat or another system when a job fails, or a minion drifts.", add()),
  );
  return [heading("Webhooks", { actions: add() }), list];
}

/** @param {Delivery} delivery */
const deliveryRow = ({ tag, status, queued_at, next_attempt_at, attempts }) => [
  h("code", {}, clip(tag, 80)),
  badge(status),
  time(queued_at),
  h(
    "div",
    {},
    attempts.slice(-3).map((attempt) => h("div", {}, time(attempt.at), " ", muted(answerOf(attempt)))),
  ),
  number(attempts.length),
  next_attempt_at && time(next_attempt_at),
];

/** @param {import("../lib/router.js").Visit} visit */
export async function webhookView(visit) {
  const [{ id: name, signal }, url, message] = [visit, path`/v1/webhooks/${visit.id}`, slot()];
  const about = await liveView(url, signal, (/** @type {Webhook} */ hook) => [
    hook.disabled && notice("bad", `It is off: ${hook.disabled}. Saving it turns it on.`),
    hook.dropped > 0 && notice("warn", `Its backlog was full, and ${number(hook.dropped)} deliveries were dropped.`),
    facts({
      To: hook.url,
      Tags: h("code", {}, hook.tags.join(" ")),
      Match: writeKeywords(hook.match),
      Format: hook.format,
      "Saved by": hook.user,
      Pending: number(hook.pending),
    }),
  ]);
  const deliveries = await pagedList(`${url}/deliveries`, visit, (/** @type {Delivery[]} */ items) =>
    items.length
      ? table(["Event", "Status", "Queued", "Last answers", "Tries", "Next try"], items.map(deliveryRow))
      : empty("No deliveries", "No event has matched yet. Send a trial to check the receiver."),
  );
  const test = attempt(message, async () => {
    /** @type {Attempt} */
    const trial = await request("POST", `${url}/test`);
    fill(
      message,
      notice(
        trial.delivered ? "good" : "bad",
        `The trial ${trial.delivered ? "arrived" : "did not arrive"}: ${answerOf(trial)}`,
      ),
    );
  });
  const remove = attempt(message, async () => {
    if (!(await confirmed(`Remove the webhook ${name}?`, "Its pending deliveries go with it.", "Remove the webhook")))
      return;
    await request("DELETE", url);
    navigate("/ui/webhooks");
  });
  const actions = [
    button("Send a trial", test),
    linkButton("Edit", `/ui/new-webhook${search({ edit: name })}`),
    button("Remove", remove, "danger"),
  ];
  return [heading(name, { actions }), message, about, section("Deliveries", deliveries)];
}

/** @param {import("../lib/router.js").Visit} visit */
export async function webhookEditor({ query, signal }) {
  const edited = query.get("edit");
  /** @type {Partial<Webhook>} */
  const hook = edited
    ? await get(path`/v1/webhooks/${edited}`, signal)
    : { tags: ["saltgate/job/*/end"], match: { status: "failed" } };
  const name = input("name", { ...NAME, required: true, value: edited, autofocus: !edited });
  const url = input("url", { class: "mono", type: "url", required: true, placeholder: hook.url });
  const tags = input("tags", { class: "mono", required: true, value: hook.tags?.join(" ") });
  const match = input("match", { class: "mono", value: writeKeywords(hook.match ?? {}) });
  const [format, message] = [select("format", FORMATS, hook.format), slot()];
  keepDraft([name, url, tags, match, format], signal);
  const save = async () => {
    /** @type {{ items: Webhook[] }} */
    const { items } = await get("/v1/webhooks");
    if (!edited && items.some((other) => other.name === name.value))
      throw new Error(`There is a webhook ${name.value} already.`);
    const body = {
      url: url.value.trim(),
      tags: globsOf(tags.value),
      match: readKeywords(match.value),
      format: format.value,
    };
    const { secret } = await request("PUT", path`/v1/webhooks/${name.value}`, { body });
    const view = path`/ui/webhooks/${name.value}`;
    if (secret) fill(page, secretNotice("its signing secret", secret), row(linkButton("Done", view, "primary")));
    else navigate(view);
  };
  const form = h(
    "form",
    { class: "card form", onsubmit: attempt(message, save) },
    !edited && field("Name", name),
    field("URL", url, edited ? "It is kept encrypted, so type it again." : "It is kept encrypted."),
    field("Tags, as globs", tags),
    field("Match", match, "Values that the event's data must have: status=failed"),
    field("Format", format),
    message,
    row(h("button", { class: "button primary" }, "Save"), linkButton("Go back", "/ui/webhooks")),
  );
  const page = h("div", { class: "slot" }, form);
  return [heading(edited ? `Edit ${edited}` : "New webhook"), page];
}
