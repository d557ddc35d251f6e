import { beginSession, get, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { output } from "../lib/output.js";
import { attempt, facts, field, heading, input, notice, row, section, slot, time } from "../lib/parts.js";

function passwordForm() {
  const message = slot();
  const password = input("password", { type: "password", required: true, autocomplete: "current-password" });
  const fresh = { type: "password", required: true, autocomplete: "new-password" };
  const [next, again] = [input("new_password", fresh), input("again", fresh)];
  const change = async () => {
    if (next.value !== again.value) throw new Error("The new passwords differ.");
    beginSession(
      await request("POST", "/v1/me/password", { body: { password: password.value, new_password: next.value } }),
    );
    form.reset();
    fill(message, notice("good", "Your password is changed, and your other sessions have ended."));
  };
  const fields = h(
    "div",
    { class: "columns" },
    field("Present password", password),
    field("New password", next),
    field("Once more", again),
  );
  const form = h(
    "form",
    { class: "card form", onsubmit: attempt(message, change) },
    fields,
    message,
    row(h("button", { class: "button primary" }, "Change the password")),
  );
  return form;
}

/** @param {import("../lib/router.js").Visit} visit */
export async function meView({ signal }) {
  const { user, eauth, default_master, expires_at, perms } = await get("/v1/me", signal);
  return [
    heading(user),
    facts({ Eauth: eauth, Master: default_master, "Session ends": time(expires_at) }),
    section("What you may do", output(perms)),
    eauth === "local" && section("Your password", passwordForm()),
  ];
}
