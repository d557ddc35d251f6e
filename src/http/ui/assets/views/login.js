import { beginSession, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { attempt, disclosure, field, heading, input, notice, slot } from "../lib/parts.js";

export function loginView() {
  const message = slot();
  const ended = sessionStorage.getItem("ended");
  fill(message, ended && notice("warn", ended));

  const username = input("username", { required: true, autofocus: true, autocomplete: "username" });
  const password = input("password", { required: true, type: "password", autocomplete: "current-password" });
  const eauth = input("eauth", { value: localStorage.getItem("eauth"), placeholder: "Optional" });
  const withPassword = async () => {
    const body = { username: username.value, password: password.value, eauth: eauth.value.trim() || undefined };
    const session = await request("POST", "/v1/login", { body });
    localStorage.setItem("eauth", body.eauth ?? "");
    beginSession(session);
  };

  const secret = input("token", { required: true, type: "password", pattern: "[ -~]+" });
  const withToken = async () => {
    const token = secret.value.trim();
    beginSession({ token, ...(await request("GET", "/v1/me", { headers: { Authorization: `Bearer ${token}` } })) });
  };
  const tokenForm = () =>
    h(
      "form",
      { class: "form", onsubmit: attempt(message, withToken) },
      field("Token", secret),
      h("button", { class: "button" }, "Use this token"),
    );

  const form = h(
    "form",
    { class: "form", onsubmit: attempt(message, withPassword) },
    field("Username", username),
    field("Password", password),
    field("Eauth", eauth, "For a user of the master: pam, ldap, file…"),
    h("button", { class: "button primary" }, "Log in"),
  );
  const brand = h("p", { class: "brand" }, h("img", { src: "/ui/assets/icon.svg", alt: "" }), "saltgate");
  const other = disclosure("more", "Use an API key or an OIDC token", tokenForm);
  return [
    h("div", { class: "login" }, brand, h("div", { class: "card form" }, heading("Log in"), message, form, other)),
  ];
}
