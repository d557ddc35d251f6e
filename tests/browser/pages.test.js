// What holds on every page, and the pages for routine work. RECEIVER takes webhooks.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { createServer, request } from "node:http";
import { after } from "node:test";

import {
  browserTest,
  fillIn,
  findings,
  get,
  go,
  hasStatus,
  open,
  ours,
  post,
  press,
  sees,
  setting,
} from "./session.js";

const scratch = setting("SCRATCH");

// A proxy that puts saltgate under /salt/, and whose connections a test can cut.
let isCut = false;
const proxy = createServer((asked, reply) => {
  const { method, headers, url = "" } = asked;
  if (isCut || !url.startsWith("/salt/")) return reply.writeHead(isCut ? 502 : 404).end();
  const onward = request(setting("GATEWAY_URL") + url.slice("/salt".length), { method, headers }, (answer) => {
    reply.writeHead(answer.statusCode ?? 502, answer.headers).flushHeaders();
    answer.pipe(reply);
  });
  reply.on("close", () => onward.destroy());
  asked.pipe(onward.on("error", () => reply.destroy()));
});
await once(proxy.listen(0, "127.0.0.1"), "listening");
after(() => proxy.close().closeAllConnections());
const prefixed = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (proxy.address()).port}/salt`;
ours.push(`${prefixed}/`);

browserTest("a job is saved as an action, and the help desk sees only that", async (page) => {
  const { jid } = await post("/v1/local", { tgt: "minion1", fun: "test.echo", arg: ["hello"] });
  await open(page, `/ui/jobs/${jid}`);
  await go(page, "Save as an action");
  const text = page.getByLabel("Description, parameters, call and schedule");
  const { call } = JSON.parse(await text.inputValue());
  const parameters = { host: { allowed_values: ["minion1", "minion2"] } };
  const schedule = { cron: "0 0 29 2 *" };
  await text.fill(JSON.stringify({ parameters, call: { ...call, tgt: { get_param: "host" } } }));
  await fillIn(page, { Name: "greet" });
  await press(page, "Save");
  await page.getByRole("heading", { name: "greet" }).waitFor();
  await post("/v1/actions/leap", { call, schedule }, { method: "PUT" });

  const { token } = await post("/v1/keys", { name: "desk", perms: [{ "@saltgate": ["run.greet"] }] });
  await page.evaluate(() => sessionStorage.clear());
  await open(page, "/ui", token);
  await go(page, "greet");
  assert.deepEqual(await page.locator("header nav a").allInnerTexts(), ["Actions", "Jobs", "Approvals"]);
  await page.getByLabel("host").selectOption("minion2");
  await press(page, "Run");
  await hasStatus(page, "Succeeded");
  await go(page, "Jobs");
  await page.getByRole("row", { name: "minion2" }).waitFor();
  assert.equal(await page.locator("tbody tr").count(), 1);
});

browserTest("a webhook is made and tried, and shows its deliveries", async (page) => {
  await open(page, "/ui/webhooks");
  await go(page, "New webhook");
  await fillIn(page, { Name: "ci", URL: setting("RECEIVER"), "Tags, as globs": "ci/*, p/*", Match: "" });
  await press(page, "Save");
  await sees(page, "whsec_");
  await go(page, "Done");
  await press(page, "Send a trial");
  await sees(page, "The trial arrived");
  await post("/v1/events", { tag: "ci/built" });
  await page.getByRole("row", { name: "ci/built Delivered" }).waitFor();
});

browserTest(
  "a stack's form takes a bare template and outlasts Back, and its page does not go stale",
  async (page) => {
    const site = await readFile("../../examples/site.yaml", "utf8");
    await open(page, "/ui/new-stack");
    await fillIn(page, {
      Name: "site",
      Template: site,
      Parameters: `minion=minion1\nroot=${scratch}/site\npassword=x`,
    });
    await press(page, "Validate");
    await sees(page, "It is valid");
    const template = `resources: {one: {create: {tgt: minion1, fun: cmd.run, arg: [test -e ${scratch}/ready]}}}`;
    await fillIn(page, { Template: template, Parameters: "" });
    assert.equal(await page.getByText("It is valid").count(), 0);
    await go(page, "Jobs");
    await page.goBack();
    assert.equal(await page.getByLabel("Template", { exact: true }).inputValue(), template);
    await press(page, "Create");
    await hasStatus(page, "Create failed");
    await writeFile(`${scratch}/ready`, "");
    await post("/v1/stacks/site/retry", {});
    await hasStatus(page, "Create complete");

    await go(page, "Update");
    await fillIn(page, { Template: template.replace("test -e", "ls") });
    await press(page, "Preview");
    await page.getByRole("row", { name: "one Replace" }).waitFor();
    await press(page, "Update");
    await hasStatus(page, "Update complete");
    await page.goto("/ui/new-stack");
    await fillIn(page, { Name: "site" });
    await press(page, "Validate");
    await sees(page, "A stack has this name already");
  },
  /status of 422/,
);

browserTest("a deleted stack is all gone, though its create had failed", async (page) => {
  const call = (/** @type {string} */ fun) => ({ tgt: "minion1", fun });
  const resources = {
    made: { create: call("test.ping"), delete: call("test.ping") },
    broken: { depends_on: ["made"], create: call("test.retcode") },
    unbegun: { depends_on: ["broken"], create: call("test.ping"), delete: call("test.ping") },
  };
  await post("/v1/stacks", { name: "doomed", template: { resources } });
  await open(page, "/ui/stacks/doomed");
  await hasStatus(page, "Create failed");
  await press(page, "Delete");
  await press(page, "Delete the stack");
  await hasStatus(page, "Delete complete");
  await sees(page, "3 of 3");
  assert.deepEqual(await page.locator("main .bad").allInnerTexts(), []);
});

browserTest(
  "no input fails in silence, and no two calls read the same",
  async (page) => {
    const { token } = await post("/v1/keys", { name: "limited", perms: [{ minion1: ["test.*", "cmd.run"] }] });
    await open(page, "/ui/run", token);
    await fillIn(page, { Target: "minion2", Function: "test.ping" });
    await press(page, "Run");
    await sees(page, "You may run:");
    await page.getByLabel("Target type").selectOption("list");
    await page.getByText("Batch, rollout and other options").click();
    await fillIn(page, { Target: "minion1,", Batch: "ten" });
    await page.getByText("Batch, rollout and other options").click();
    await press(page, "Run");
    await page.getByRole("alert").getByText("batch").waitFor();
    await page.getByText("Batch, rollout and other options").click();
    await fillIn(page, { Batch: "" });
    await press(page, "Run");
    await sees(page, "1 of 1 returned");

    for (const arg of [["uname -s"], ["uname", "-s"]])
      await post("/v1/local", { tgt: "minion1", fun: "test.arg", arg }, { bearer: token });
    const several = { tgt: "minion1", fun: ["test.ping", "test.arg"], arg: [[], [{ __kwarg__: true, a: 1 }]] };
    const { jid } = await post("/v1/local", several, { bearer: token });
    await go(page, "Jobs");
    for (const text of ["'uname -s'", /[^']uname -s/]) await page.getByRole("row").filter({ hasText: text }).waitFor();
    await page.goto(`/ui/jobs/${jid}`);
    await hasStatus(page, "Succeeded");
    assert.doesNotMatch(await page.locator(".heading").innerText(), /__kwarg__/);
    await page.goto("/ui/minions?fun=test.*");
    await page.getByRole("row", { name: /minion1.*Succeeded/ }).waitFor();
  },
  /status of 4(03|22)/,
);

browserTest("a state run shows its warnings, and the runs inside it", async (page) => {
  const state = { result: true, changes: {}, __run_num__: 0 };
  const inner = {
    "file_|-conf_|-/etc/x_|-managed": { ...state, changes: { diff: "New file" }, warnings: ["too old"] },
  };
  const outer = { "salt_|-web_|-web_|-state": { ...state, changes: { out: "highstate", ret: { web1: inner } } } };
  const { jid } = await post("/v1/returns", { jid: "req", id: "edge1", fun: "state.apply", return: outer });
  await open(page, `/ui/jobs/${jid}`);
  for (const text of ["too old", "diff: New file"]) await sees(page, text);
  assert.doesNotMatch(await page.innerText("main"), /_\|-/);
});

browserTest("Back returns to the same place in a list", async (page) => {
  for (let count = 0; count < 20; count++) await post("/v1/local", { tgt: "minion3", fun: "test.ping" });
  await page.setViewportSize({ width: 1280, height: 400 });
  await open(page, "/ui/jobs");
  const last = page.locator("tbody tr").last().getByRole("link").first();
  await last.scrollIntoViewIfNeeded();
  const place = await page.evaluate(() => scrollY);
  assert.ok(place > 0);
  await last.click();
  await hasStatus(page, "Succeeded");
  await page.goBack();
  await page.waitForFunction((place) => scrollY === place, place);
});

browserTest(
  "under a prefix, a stream that was cut shows each event once, also its first",
  async (page) => {
    await open(page, `${prefixed}/ui/events?tag=ci/*, p/*`);
    for (const tag of ["ci/first", "p/second"]) {
      await hasStatus(page, "Live");
      isCut = true;
      proxy.closeAllConnections();
      await hasStatus(page, "Reconnecting");
      await post("/v1/events", { tag });
      isCut = false;
      await sees(page, tag);
    }
    assert.deepEqual(await page.locator(".event strong").allTextContents(), ["p/second", "ci/first"]);
    await go(page, "Minions");
    await go(page, "minion1");
    await page.reload();
    await page.getByRole("heading", { name: "minion1" }).waitFor();
    assert.ok(page.url().startsWith(`${prefixed}/ui/minions/minion1`));
    await go(page, "API reference");
    await sees(page, "List jobs, newest first");
  },
  /status of 502|ERR_/,
);

browserTest("a stream is not called live while its master is down", async (page) => {
  await page.route("**/v1/masters", (route) => route.fulfill({ json: { items: [{ name: "east", status: "down" }] } }));
  await open(page, "/ui/events");
  await hasStatus(page, "Master down");
});

browserTest(
  "a key's dialog says that its fingerprint is missing, and the outcome stays in sight",
  async (page) => {
    await page.setViewportSize({ width: 1280, height: 200 });
    await open(page, "/ui/keys");
    await press(page, "Reject minion3");
    await press(page, "Reject the key");
    const outcome = await page.getByText("The key of minion3 is rejected").boundingBox();
    assert.ok(outcome && outcome.y >= 0 && outcome.y < 200, JSON.stringify(outcome));
    await press(page, "Accept minion3");
    await sees(page, "Its fingerprint could not be read");
    await press(page, "Accept the key");
    await sees(page, "3 accepted");
  },
  // The embedded engine has no `key.finger`.
  /status of 422/,
);

browserTest("axe-core finds nothing serious, on a desk by day or on a phone by night", async (page) => {
  const { jid } = await post("/v1/local", { tgt: "*", fun: "test.retcode", arg: [1], batch: 1, max_failures: 1 });
  const [states] = (await get("/v1/jobs?fun=state.apply")).items;
  const views =
    `fleet minions minions/minion1 changes packages restore masters events run actions actions/greet actions/leap new-action jobs
    jobs/${jid} jobs/${states.jid} approvals stacks stacks/site new-stack keys rules webhooks webhooks/ci new-webhook users
    users/admin api-keys new-api-key audit me nowhere`.split(/\s+/);
  await page.goto("/ui");
  await page.getByRole("heading", { name: "Log in" }).waitFor();
  const found = await findings(page);
  await open(page, "/ui");
  await sees(page, "Log out");
  for (const view of views) {
    await page.goto(`/ui/${view}`);
    await page.locator("main:not([aria-busy]) h1").waitFor();
    for (const [width, colorScheme] of /** @type {const} */ ([
      [1280, "light"],
      [375, "dark"],
    ])) {
      await page.setViewportSize({ width, height: 800 });
      await page.emulateMedia({ colorScheme });
      found.push(...(await findings(page)));
    }
  }
  assert.deepEqual(found, []);
  await page.getByRole("button", { name: "Menu" }).press("Enter");
  await page.getByRole("link", { name: "Audit" }).press("Enter");
  await page.locator("h1:focus", { hasText: "Audit" }).waitFor();
});
