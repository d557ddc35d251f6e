// Local users and API keys.

import { get, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { keepDraft } from "../lib/drafts.js";
import { clip } from "../lib/format.js";
import { secretNotice } from "../lib/forms.js";
import { writeJson } from "../lib/json.js";
import { liveView } from "../lib/paged.js";
import {
  attempt,
  button,
  confirmed,
  disclosure,
  empty,
  field,
  heading,
  input,
  linkButton,
  muted,
  notice,
  row,
  slot,
  table,
  time,
} from "../lib/parts.js";
import { permissionEditor } from "../lib/permission-editor.js";
import { navigate, path, search } from "../lib/router.js";

/** @typedef {{ name: string, perms: unknown[], created_by: { name: string } | null, expires_at: string | null, last_used_at: string | null, belongings?: Record<string, string[]> }} Account */
/** @typedef {typeof USERS} Kind */

export const USERS = {
  title: "Users",
  noun: "user",
  eauth: "local",
  route: "/v1/users",
  view: "/ui/users",
  editor: "/ui/new-user",
};
export const KEYS = {
  title: "API keys",
  noun: "API key",
  eauth: "key",
  route: "/v1/keys",
  view: "/ui/api-keys",
  editor: "/ui/new-api-key",
};

/** Ends the sessions of a user who has no account here. */
function sessionsForm() {
  const [message, user] = [slot(), input("user", { required: true })];
  const eauth = input("eauth", { required: true, value: "oidc" });
  const end = async () => {
    await request("POST", "/v1/sessions/end", { body: { user: user.value.trim(), eauth: eauth.value.trim() } });
    fill(
      message,
      notice("good", `The sessions of ${user.value} have ended, and their work stops. They can log in again.`),
    );
  };
  const fields = h("div", { class: "columns" }, field("User", user), field("Eauth", eauth));
  return h(
    "form",
    { class: "card form", onsubmit: attempt(message, end) },
    fields,
    message,
    row(h("button", { class: "button danger" }, "End their sessions")),
  );
}

/** @type {(kind: Kind) => import("../lib/router.js").View} */
export const accountsView =
  (kind) =>
  async ({ signal }) => {
    const add = () => linkButton(`New ${kind.noun}`, kind.editor, "primary");
    const accountRow = (/** @type {Account} */ { name, perms, created_by, expires_at, last_used_at }) => [
      h("a", { class: "mono", href: kind.view + path`/${name}` }, name),
      h("code", {}, clip(writeJson(perms), 100)),
      created_by?.name,
      time(last_used_at),
      ...(kind === KEYS ? [expires_at ? time(expires_at) : muted("never")] : []),
    ];
    const columns = ["Name", "Permissions", "Made by", "Last used", ...(kind === KEYS ? ["Expires"] : [])];
    const advice =
      kind === KEYS
        ? "A key lets a pipeline or a bot in, with permissions of its own."
        : "Users of the master and of single sign-on need no account here.";
    const list = await liveView(kind.route, signal, (/** @type {{ items: Account[] }} */ { items }) =>
      items.length ? table(columns, items.map(accountRow)) : empty(`No ${kind.noun}s`, advice, add()),
    );
    const others =
      kind === USERS &&
      disclosure("more", "End the sessions of a user of the master or of single sign-on", sessionsForm);
    return [heading(kind.title, { actions: add() }), list, others];
  };

/**
 * Asks once more where the gateway says that no admin would be left.
 * @param {string} method
 * @param {string} url
 * @param {object} [body]
 */
async function change(method, url, body) {
  try {
    await request(method, url, { body });
  } catch (error) {
    if (/** @type {{ code?: string }} */ (error).code !== "last_admin") throw error;
    const consequence =
      "No local user or key will have the right admin. The way back is single sign-on, or a shell on the gateway's host.";
    if (!(await confirmed("This is the last admin. Go on?", consequence, "Leave no admin"))) return false;
    await request(method, url + search({ force: "true" }), { body });
  }
  return true;
}

/** What becomes of each kind of thing that an account owns or has saved, once the account is gone. */
const FATES = {
  stacks: "These stacks run no more calls until an admin takes them over",
  rollouts: "These rollouts stop",
  actions: "These actions go on",
  webhooks: "These webhooks go on",
  keys: "These keys, which it has made, go on working",
};

/** @param {Account} account */
const leftBehind = ({ belongings = {} }) =>
  Object.entries(FATES).flatMap(([kind, fate]) =>
    belongings[kind]?.length ? [h("br", {}), `${fate}: `, h("code", {}, clip(belongings[kind].join(", "), 300))] : [],
  );

/** @type {(kind: Kind) => import("../lib/router.js").View} */
export const accountView =
  (kind) =>
  async ({ id, signal }) => {
    const [url, message, isKey] = [kind.route + path`/${id}`, slot(), kind === KEYS];
    /** @type {Account | null} */
    const account = id ? await get(url, signal) : null;
    const name = input("name", { class: "mono", required: true, autofocus: !account, value: id });
    const editor = permissionEditor(account?.perms ?? [], () => ({ user: name.value || "someone", eauth: kind.eauth }));
    const expires = input("expires", { placeholder: account ? "As it is" : "never" });
    const password = input("password", {
      type: "password",
      autocomplete: "new-password",
      required: !account,
      placeholder: account && "As it is",
    });
    keepDraft([name, editor.text, expires], signal);

    const save = async () => {
      const own = isKey ? { expires: expires.value.trim() || undefined } : { password: password.value || undefined };
      const body = { perms: await editor.read(), ...own };
      if (account) return (await change("PATCH", url, body)) && navigate(kind.view);
      const { token } = await request("POST", kind.route, { body: { name: name.value.trim(), ...body } });
      return token ? showToken(token) : navigate(kind.view);
    };
    /** @type {(token: string) => void} */
    const showToken = (token) =>
      fill(page, secretNotice(`the key ${name.value}`, token), row(linkButton("Done", kind.view, "primary")));
    const rotate = attempt(message, async () => {
      const overlap = input("overlap", { placeholder: "It stops at once" });
      const consequence = [
        "It gets a new token, and keeps its permissions, jobs and stacks.",
        field("The present token works for", overlap, "Such as 1h"),
      ];
      if (!(await confirmed(`Rotate the API key ${id}?`, consequence, "Rotate the key", "primary"))) return;
      const body = { overlap: overlap.value.trim() || undefined };
      showToken((await request("POST", `${url}/rotate`, { body })).token);
    });
    const remove = attempt(message, async () => {
      const isSure = await confirmed(
        `Remove the ${kind.noun} ${id}?`,
        ["It stops working at once.", ...leftBehind(await get(url, signal))],
        `Remove the ${kind.noun}`,
      );
      if (isSure && (await change("DELETE", url))) navigate(kind.view);
    });
    const endSessions = attempt(message, async () => {
      await request("POST", "/v1/sessions/end", { body: { user: id } });
      fill(message, notice("good", `The sessions of ${id} have ended.`));
    });
    const until = account?.expires_at ? `Now: ${new Date(account.expires_at).toLocaleString()}. ` : "";
    const form = h(
      "form",
      { class: "card form", onsubmit: attempt(message, save) },
      !account && field("Name", name),
      isKey ? field("Expires", expires, `${until}Such as 90d, 2030-01-31 or never`) : field("Password", password),
      editor.elements,
      message,
      row(
        h("button", { class: "button primary" }, account ? "Save" : `Add the ${kind.noun}`),
        linkButton("Go back", kind.view),
      ),
    );
    const page = h(
      "div",
      { class: "slot" },
      h("div", { class: "split" }, form, h("aside", { class: "card form" }, editor.trial)),
    );
    const renew = isKey ? button("Rotate", rotate) : button("End sessions", endSessions);
    const actions = account && row(renew, button("Remove", remove, "danger"));
    return [heading(id || `New ${kind.noun}`, { actions }), page];
  };
