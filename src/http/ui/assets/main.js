// The frame around the views, and which view a URL shows.

import { Problem, endSession, request, session } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { ago } from "./lib/format.js";
import { icon } from "./lib/icons.js";
import { button, empty, failure, heading, linkButton, row } from "./lib/parts.js";
import { followLink, reload } from "./lib/router.js";
import { eventsView } from "./views/events.js";
import { jobView } from "./views/job.js";
import { jobsView } from "./views/jobs.js";
import { keysView } from "./views/keys.js";
import { loginView } from "./views/login.js";
import { minionView } from "./views/minion.js";
import { minionsView } from "./views/minions.js";
import { newStackView } from "./views/new-stack.js";
import { runView } from "./views/run.js";
import { stackView } from "./views/stack.js";
import { stacksView } from "./views/stacks.js";

/** @type {Map<string, import("./lib/router.js").View>} */
const VIEWS = new Map(
  Object.entries({
    run: runView,
    jobs: jobsView,
    "jobs/": jobView,
    minions: minionsView,
    "minions/": minionView,
    keys: keysView,
    events: eventsView,
    stacks: stacksView,
    "stacks/": stackView,
    "new-stack": newStackView,
  }),
);

const MENU = /** @type {const} */ ([
  ["run", "Run"],
  ["jobs", "Jobs"],
  ["minions", "Minions"],
  ["keys", "Keys"],
  ["events", "Events"],
  ["stacks", "Stacks"],
]);

const sidebar = h("header", { class: "sidebar" });
const main = h("main");
let visit = new AbortController();
let shownPath = "";

const lostView = () => [
  heading("Not found"),
  empty("There is no such page", "The address may be mistyped.", linkButton("See the jobs", "/ui/jobs")),
];

/** Goes from the system's theme to the other one, and back. */
function switchTheme() {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  if (localStorage.getItem("theme") === other) localStorage.removeItem("theme");
  else localStorage.setItem("theme", other);
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
}

async function logOut() {
  // An API key cannot be revoked this way, and is only forgotten.
  const isUnreached = await request("POST", "/v1/logout").catch((error) => error.isPassing);
  endSession(isUnreached ? "You are logged out here, but saltgate could not revoke the token." : undefined);
}

/**
 * @param {import("./lib/api.js").Session} holder
 * @param {string} current
 */
function drawSidebar({ user, eauth }, current) {
  const links = MENU.map(([name, label]) =>
    h("a", { href: `/ui/${name}`, "aria-current": name === current && "page" }, icon(name), label),
  );
  const label = (/** @type {string} */ text) => h("span", { class: "label" }, text);
  fill(
    sidebar,
    h("button", { class: "skip button", onclick: focusHeading }, "Skip to the content"),
    h("a", { class: "brand", href: "/ui" }, h("img", { src: "/ui/assets/icon.svg", alt: "" }), "saltgate"),
    h("nav", { "aria-label": "Views" }, links),
    h(
      "div",
      { class: "account" },
      h("a", { href: "/docs" }, icon("book"), label("API reference")),
      h("button", { onclick: switchTheme }, icon("theme"), label("Light or dark")),
      h("button", { onclick: logOut }, icon("logout"), label("Log out")),
      h("p", {}, h("strong", {}, user), " ", h("span", { class: "muted" }, eauth)),
    ),
  );
}

function focusHeading() {
  /** @type {HTMLElement | null} */ (main.querySelector("[autofocus]") ?? main.querySelector("h1"))?.focus();
}

/** @param {unknown} error */
function errorView(error) {
  const status = error instanceof Problem ? error.status : 0;
  const title = status === 404 ? "Not found" : status === 403 ? "Not allowed" : "This could not be shown";
  const reset = location.search && linkButton("Reset the filters", location.pathname);
  return [heading(title), failure(error), row(button("Try again", reload), reset)];
}

async function show() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [name = "jobs", id = "", ...rest] = location.pathname.split("/").filter(Boolean).slice(1);
  const holder = session();
  // The login takes the place of any view, so the URL stays and leads back there.
  const view = holder ? (!rest.length && VIEWS.get(id ? `${name}/` : name)) || lostView : loginView;
  const isSameView = Boolean(holder) && shownPath === location.pathname;
  const focusedField = isSameView && document.activeElement?.id;
  shownPath = holder ? location.pathname : "";
  sidebar.hidden = !holder;
  if (holder) drawSidebar(holder, name === "new-stack" ? "stacks" : name);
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
  fill(main, ...content);
  const field = focusedField && document.getElementById(focusedField);
  if (field) field.focus();
  else focusHeading();
  scrollTo(0, 0);
}

function refreshTimes() {
  for (const time of main.querySelectorAll("time")) time.textContent = ago(time.dateTime);
}

applyTheme();
document.body.append(sidebar, main);
addEventListener("click", followLink);
addEventListener("popstate", show);
setInterval(refreshTimes, 30_000);
show();
