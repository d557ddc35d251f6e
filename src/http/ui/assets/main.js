// Which view a URL shows.

import { applyTheme, drawSidebar, firstView, sidebar } from "./frame.js";
import { Problem, endSession, refreshSession, session } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { ago } from "./lib/format.js";
import { icon } from "./lib/icons.js";
import { button, empty, failure, heading, linkButton, row } from "./lib/parts.js";
import { checkRestore, restoreNotice } from "./lib/restore.js";
import { entryKey, followLink, here, reload } from "./lib/router.js";
import { finishSignOn } from "./lib/sign-on.js";
import { KEYS, USERS, accountView, accountsView } from "./views/accounts.js";
import { actionEditor, actionView, actionsView } from "./views/actions.js";
import { auditView } from "./views/audit.js";
import { approvalsView } from "./views/approvals.js";
import { changesView } from "./views/changes.js";
import { eventsView } from "./views/events.js";
import { fleetView } from "./views/fleet.js";
import { jobView } from "./views/job.js";
import { jobsView } from "./views/jobs.js";
import { keysView } from "./views/keys.js";
import { loginView } from "./views/login.js";
import { mastersView } from "./views/masters.js";
import { meView } from "./views/me.js";
import { minionView } from "./views/minion.js";
import { minionsView } from "./views/minions.js";
import { newStackView } from "./views/new-stack.js";
import { packagesView } from "./views/packages.js";
import { restoreView } from "./views/restore.js";
import { rulesView } from "./views/rules.js";
import { runView } from "./views/run.js";
import { stackView } from "./views/stack.js";
import { stacksView } from "./views/stacks.js";
import { webhookEditor, webhookView, webhooksView } from "./views/webhooks.js";

/** @type {Map<string, import("./lib/router.js").View>} */
const VIEWS = new Map(
  Object.entries({
    fleet: fleetView,
    run: runView,
    jobs: jobsView,
    "jobs/": jobView,
    approvals: approvalsView,
    masters: mastersView,
    minions: minionsView,
    "minions/": minionView,
    changes: changesView,
    packages: packagesView,
    keys: keysView,
    events: eventsView,
    stacks: stacksView,
    "stacks/": stackView,
    "new-stack": newStackView,
    rules: rulesView,
    actions: actionsView,
    "actions/": actionView,
    "new-action": actionEditor,
    webhooks: webhooksView,
    "webhooks/": webhookView,
    "new-webhook": webhookEditor,
    users: accountsView(USERS),
    "users/": accountView(USERS),
    "new-user": accountView(USERS),
    "api-keys": accountsView(KEYS),
    "api-keys/": accountView(KEYS),
    "new-api-key": accountView(KEYS),
    audit: auditView,
    restore: restoreView,
    me: meView,
  }),
);

/** @type {Map<string, number>} How far each entry of the browser's history was scrolled. */
const scrolled = new Map();
const main = h("main");
let visit = new AbortController();
let [shownPath, shownEntry] = ["", ""];

const notFoundView = () => [
  heading("Not found"),
  empty("There is no such page", "The address may be mistyped.", linkButton("Go to the start", "/ui")),
];

function focusHeading() {
  /** @type {HTMLElement | null} */ (main.querySelector("[autofocus]") ?? main.querySelector("h1"))?.focus();
}

/** @param {unknown} error */
function errorView(error) {
  const status = error instanceof Problem ? error.status : 0;
  const title = status === 404 ? "Not found" : status === 403 ? "Not allowed" : "This could not be shown";
  const reset = location.search && linkButton("Reset the filters", here());
  return [heading(title), failure(error), row(button("Try again", reload), reset)];
}

async function show() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  if (shownEntry) scrolled.set(shownEntry, scrollY);
  shownEntry = "";
  const [name = firstView(), id = "", ...rest] = here().split("/").filter(Boolean).slice(1);
  const login = session();
  // The login page keeps the URL, so the user is back at the same view after logging in.
  const view = login ? (!rest.length && VIEWS.get(id ? `${name}/` : name)) || notFoundView : loginView;
  const isSameView = Boolean(login) && shownPath === location.pathname;
  const focusedField = isSameView && document.activeElement?.id;
  shownPath = login ? location.pathname : "";
  sidebar.hidden = !login;
  checkRestore();
  if (login) drawSidebar(login, name.replace(/^new-(.*)/, "$1s"), focusHeading);
  if (!isSameView) fill(main, h("p", { class: "loading muted", role: "status" }, icon("busy"), "Loading…"));

  main.ariaBusy = "true";
  let content;
  try {
    content = await view({ id: decodeURIComponent(id), query: new URLSearchParams(location.search), signal });
  } catch (error) {
    if (!signal.aborted) content = errorView(error);
  }
  if (signal.aborted || !content) return;
  main.ariaBusy = null;
  fill(main, restoreNotice, ...content);
  const field = focusedField && document.getElementById(focusedField);
  if (field) field.focus();
  else focusHeading();
  shownEntry = login ? entryKey() : "";
  scrollTo(0, scrolled.get(shownEntry) ?? 0);
}

/**
 * The browser cannot point at a wrong field that is folded away, and the button would seem dead.
 * @param {Event} event
 */
function unfold({ target }) {
  if (target instanceof Element) target.closest("details")?.setAttribute("open", "");
}

function refreshTimes() {
  for (const time of main.querySelectorAll("time")) time.textContent = ago(time.dateTime);
}

applyTheme();
document.body.append(sidebar, main);
addEventListener("click", followLink);
addEventListener("invalid", unfold, true);
history.scrollRestoration = "manual";
setInterval(refreshTimes, 30_000);
await finishSignOn().then(refreshSession, (error) => endSession(error.message));
addEventListener("popstate", show);
show();
