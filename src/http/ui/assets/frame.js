// The bar beside the views. It offers only what the user may do.

import { endSession, request } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { icon } from "./lib/icons.js";
import { isAdmin, mayApprove, mayAudit, mayCall, mayManageKeys, mayRunActions } from "./lib/rights.js";

/** @typedef {[import("./lib/icons.js").Icon, string, () => boolean]} Entry A view, its label, and who is offered it. */

/** @type {Record<string, Entry[]>} */
const MENU = {
  Know: [
    ["fleet", "Fleet", mayCall],
    ["minions", "Minions", mayCall],
    ["changes", "Changes", mayCall],
    ["packages", "Packages", mayCall],
    ["masters", "Masters", mayCall],
    ["events", "Events", mayCall],
  ],
  Change: [
    ["run", "Run", mayCall],
    ["actions", "Actions", () => isAdmin() || mayRunActions()],
    ["jobs", "Jobs", () => mayCall() || mayRunActions()],
    ["approvals", "Approvals", mayApprove],
    ["stacks", "Stacks", mayCall],
  ],
  Govern: [
    ["keys", "Minion keys", mayManageKeys],
    ["rules", "Rules", () => mayCall() || isAdmin()],
    ["webhooks", "Webhooks", isAdmin],
    ["users", "Users", isAdmin],
    ["api-keys", "API keys", isAdmin],
    ["audit", "Audit", mayAudit],
  ],
};

export const sidebar = h("header", { class: "sidebar" });

/** The view at /ui. */
export const firstView = () =>
  Object.values(MENU)
    .flat()
    .find(([, , isOffered]) => isOffered())?.[0] ?? "me";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
}

/** Goes from the system's theme to the other one, and back. */
function switchTheme() {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  if (localStorage.getItem("theme") === other) localStorage.removeItem("theme");
  else localStorage.setItem("theme", other);
  applyTheme();
}

async function logOut() {
  // A logout does not revoke an API key; the console only forgets it.
  const isStillValid = await request("POST", "/v1/logout").catch((error) => error.isTransient);
  endSession(isStillValid ? "You are logged out here, but saltgate could not revoke the token." : undefined, true);
}

/**
 * @param {import("./lib/api.js").Session} login
 * @param {string} current
 * @param {() => unknown} skip
 */
export function drawSidebar({ user, eauth }, current, skip) {
  const link = (/** @type {Entry} */ [name, label]) =>
    h("a", { href: `/ui/${name}`, "aria-current": name === current && "page" }, icon(name), label);
  const groups = Object.entries(MENU).flatMap(([title, entries]) => {
    const links = entries.filter(([, , isOffered]) => isOffered()).map(link);
    return links.length ? [h("p", { class: "muted" }, title), ...links] : [];
  });
  const toggle = () => (menu.ariaExpanded = String(menu.ariaExpanded !== "true"));
  const menu = h("button", { class: "menu button", "aria-expanded": "false", onclick: toggle }, "Menu");
  fill(
    sidebar,
    h("button", { class: "skip button", onclick: skip }, "Skip to the content"),
    h("a", { class: "brand", href: "/ui" }, h("img", { src: "/ui/assets/icon.svg", alt: "" }), "saltgate"),
    menu,
    h("nav", { "aria-label": "Views" }, groups),
    h(
      "div",
      { class: "account" },
      h(
        "a",
        { href: "/ui/me", "aria-current": current === "me" && "page" },
        icon("users"),
        h("span", {}, h("strong", {}, user), " ", eauth),
      ),
      h("a", { href: "/docs" }, icon("book"), "API reference"),
      h("button", { onclick: switchTheme }, icon("theme"), "Light or dark"),
      h("button", { onclick: logOut }, icon("logout"), "Log out"),
    ),
  );
}
