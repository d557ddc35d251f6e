import { Problem, beginSession, endOfSession, get, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { attempt, button, disclosure, field, heading, input, notice, slot } from "../lib/parts.js";
import { reload } from "../lib/router.js";
import { beginSignOn } from "../lib/sign-on.js";

/** @param {import("../lib/router.js").Visit} visit */
export async function loginView({ signal }) {
  const { provider } = await get("/v1/sso", signal).catch(() => ({}));
  const message = slot();
  const ended = endOfSession();
  fill(message, ended && notice("warn", ended));

  const username = input("username", { required: true, autofocus: !provider, autocomplete: "username" });
  const password = input("password", { required: true, type: "password", autocomplete: "current-password" });
  const eauth = input("eauth", { value: localStorage.getItem("eauth"), placeholder: "local, else the master's" });
  const master = input("master", { value: localStorage.getItem("master"), placeholder: "This gateway's own" });
  const withPassword = async () => {
    const body = { username: username.value, password: password.value, eauth: eauth.value.trim() || undefined };
    const session = await request("POST", "/v1/login", {
      body: { ...body, master: master.value.trim() || undefined },
    }).catch((error) => {
      if (body.eauth || !(error instanceof Problem && error.code === "invalid_credentials")) throw error;
      throw new Error(
        `${error.message}. Without an eauth, a local user of this name comes first: for the master's user, give theirs.`,
      );
    });
    localStorage.setItem("master", master.value.trim());
    localStorage.setItem("eauth", body.eauth ?? "");
    beginSession(session);
    reload();
  };

  const secret = input("token", { required: true, type: "password", pattern: "[ -~]+" });
  const withToken = async () => {
    const token = secret.value.trim();
    beginSession({ token, ...(await request("GET", "/v1/me", { headers: { Authorization: `Bearer ${token}` } })) });
    reload();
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
    field("Eauth", eauth, "pam, ldap, file… A user of the master needs it where a local user has their name"),
    field("Master", master, "Where there are several: the one whose eauth it is"),
    h("button", { class: provider ? "button" : "button primary" }, "Log in"),
  );
  const brand = h("p", { class: "brand" }, h("img", { src: "/ui/assets/icon.svg", alt: "" }), "saltgate");
  const other = disclosure("more", "Use an API key or an OIDC token", tokenForm);
  return [
    h(
      "div",
      { class: "login" },
      brand,
      h(
        "div",
        { class: "card form" },
        heading("Log in"),
        message,
        provider && button(`Sign in with ${provider}`, attempt(message, beginSignOn), "primary"),
        form,
        other,
      ),
    ),
  ];
}
