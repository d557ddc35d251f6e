// Signs on at the provider of tests/oidc, which is at ISSUER.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { promisify } from "node:util";

import { browserTest, fillIn, go, ours, post, press, sees, setting } from "./session.js";

const [issuer, gateway] = [setting("ISSUER"), setting("GATEWAY_URL")];
ours.push(`${issuer}/`);

/** @type {(page: import("./session.js").Page, name: string) => Promise<void>} */
async function signOnAs(page, name) {
  await fillIn(page, { "Your name": name });
  await page.keyboard.press("Enter");
}

/** @param {string[]} words */
const saltgate = (...words) => promisify(execFile)(setting("SALTGATE"), words, { env: { HOME: setting("SCRATCH") } });

browserTest(
  "an admin signs on, makes, rotates and removes a key, and finds each step in the audit trail",
  async (page) => {
    await page.goto("/ui/api-keys");
    await press(page, "Sign in with 127.0.0.1");
    await signOnAs(page, "boss");
    await go(page, "New API key");
    await fillIn(page, { Name: "ci", Permissions: "test.(" });
    await sees(page, "Line 1:");
    await fillIn(page, { Permissions: "{minion1: [test.ping]}", Target: "minion2", Call: "test.ping" });
    await press(page, "Try it");
    await sees(page, "No: ");
    await press(page, "Add the API key");
    const [first, ping] = [await page.locator(".secret").innerText(), { tgt: "minion1", fun: "test.ping" }];
    await go(page, "Done");
    await go(page, "ci");
    await press(page, "Rotate");
    await fillIn(page, { "The present token works for": "1h" });
    await press(page, "Rotate the key");
    const bearer = await page.locator(".secret").innerText();
    assert.notEqual(bearer, first);
    await post("/v1/local", ping, { bearer: first });
    await post("/v1/stacks", { name: "site", template: { resources: { ping: { create: ping } } } }, { bearer });
    await go(page, "Done");
    await go(page, "ci");
    await press(page, "Remove");
    await sees(page, "until an admin takes them over: site");
    await press(page, "Remove the API key");
    await sees(page, "No API keys");
    await assert.rejects(post("/v1/local", ping, { bearer }));
    await go(page, "Audit");
    for (const name of [/boss oidc login/, /boss oidc add key ci/, /ci key call test.ping/, /boss oidc remove key ci/])
      await page.getByRole("row", { name }).first().waitFor();
  },
);

browserTest("the command line signs on as a device, and does the same", async (page) => {
  const login = saltgate("login", "--sso", "--url", gateway);
  let said = "";
  while (!said.includes("\n")) said += await once(login.child.stderr ?? assert.fail(), "data");
  await page.goto(/http\S+/.exec(said)?.[0] ?? assert.fail(said));
  await press(page, "Confirm");
  await signOnAs(page, "boss");
  await sees(page, "The device is signed on");
  assert.match((await login).stdout, /as boss/);
  const key = await saltgate("key", "add", "nightly", "--perms", "test.ping", "--expires", "90d", "--remote");
  await post("/v1/local", { tgt: "minion1", fun: "test.ping" }, { bearer: key.stdout.trim() });
  assert.match((await saltgate("key", "list", "--remote")).stdout, /nightly/);
  await saltgate("key", "remove", "nightly", "--remote");
  const { stdout } = await saltgate("audit", "-n", "4");
  assert.match(stdout, /oidc:boss +remove key +nightly.*key:nightly +call.*oidc:boss +add key.*oidc:boss +login/s);
  assert.match((await saltgate("audit", "--user", "boss", "--since", "30d", "--csv")).stdout, /^at,what,user/);
  await saltgate("user", "end-sessions", "boss", "--eauth", "oidc", "--remote");
  await assert.rejects(saltgate("audit"), { code: 2 });
});

browserTest(
  "someone without permissions is told so",
  async (page) => {
    await page.goto("/ui");
    await press(page, "Sign in with 127.0.0.1");
    await signOnAs(page, "nobody");
    await sees(page, "permissions");
    await page.getByRole("heading", { name: "Log in" }).waitFor();
  },
  /status of 403/,
);
