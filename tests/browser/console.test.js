import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";

import { browserTest, fillIn, open, post, press, setting } from "./session.js";

/** @typedef {import("./session.js").Page} Page */

const scratch = setting("SCRATCH");
const MARKUP = "<script>document.title=1</script><img src=x onerror=alert(1)>";

/** @type {(page: Page, text: string) => Promise<void>} */
const sees = (page, text) => page.getByText(text).filter({ visible: true }).first().waitFor();
/** @type {(page: Page, status: string) => Promise<void>} */
const hasStatus = (page, status) => page.locator(".heading").getByRole("status").getByText(status).waitFor();
/** @type {(page: Page, name: string) => Promise<void>} */
const go = (page, name) => page.getByRole("link", { name, exact: true }).first().click();

/** @param {Page} page */
async function logIn(page, password = setting("ADMIN_PASSWORD")) {
  await fillIn(page, { Username: "admin", Password: password });
  await page.keyboard.press("Enter");
}

browserTest("a user logs in, runs a job, sees its returns arrive as text, and finds it in the list", async (page) => {
  await page.goto("/ui");
  await logIn(page);
  await sees(page, "No jobs yet");
  await go(page, "Run");
  // One minion returns once `first` exists, and the others once `rest` does.
  const waitFor = (/** @type {string} */ file) => `until [ -e ${file} ]; do sleep 0.1; done`;
  const command = `${waitFor("first")}; mkdir taken 2>/dev/null || ${waitFor("rest")}; echo "${MARKUP}"`;
  await fillIn(page, { Target: "*", Function: "cmd.run", Arguments: `'${command}' cwd=${scratch}` });
  await press(page, "Run");
  await sees(page, "0 of 3 returned");
  await writeFile(`${scratch}/first`, "");
  await sees(page, "1 of 3 returned");
  await hasStatus(page, "Running");
  assert.equal(await page.getByRole("progressbar").getAttribute("aria-valuenow"), "1");
  await writeFile(`${scratch}/rest`, "");
  await hasStatus(page, "Succeeded");
  assert.deepEqual(await page.locator(".group .output").allTextContents(), [MARKUP]);
  assert.deepEqual(await page.locator(".group a").allTextContents(), ["minion1", "minion2", "minion3"]);
  assert.equal(await page.locator("main script, main img").count(), 0);

  const address = page.url();
  await go(page, "Jobs");
  await page.getByLabel("Origin").selectOption("minion");
  await sees(page, "No job matches");
  await page.goBack();
  await go(page, "cmd.run");
  assert.equal(page.url(), address);
  await page.reload();
  await go(page, "minion2");
  await page.getByRole("row", { name: "cmd.run Succeeded" }).waitFor();
});

browserTest("a stack is followed to its end, and deleted only after a question", async (page) => {
  await open(page, "/ui/stacks");
  await go(page, "New stack");
  const stack = `name: shop
template:
  resources:
    approved: {create: {wait_for: shop/approved, timeout: 600}}
    note: {depends_on: [approved], create: {client: local, tgt: minion1, fun: test.echo, arg: [built]}}
  outputs: {said: {get_attr: [note, minion1]}}`;
  await fillIn(page, { "Name, template and parameters": stack });
  await press(page, "Validate");
  await sees(page, "approved, note");
  await press(page, "Create");
  await page.getByLabel("approved: Create in progress").waitFor();
  await page.getByLabel("note: Pending").waitFor();
  await post("/v1/events", { tag: "shop/approved" });
  await hasStatus(page, "Create complete");
  await page.getByRole("link", { name: "note: Create complete" }).waitFor();
  await sees(page, "said: built");
  await press(page, "Delete");
  await press(page, "Delete the stack");
  await hasStatus(page, "Delete complete");
});

browserTest(
  "an ended session leads to the login and back to the same view",
  async (page) => {
    await page.goto("/ui/minions?fun=test.ping");
    await logIn(page, "wrong");
    await page.getByRole("alert").waitFor();
    await logIn(page);
    await sees(page, "Last test.ping");
    const { token } = JSON.parse(await page.evaluate(() => sessionStorage.session));
    await post("/v1/logout", {}, token);
    await sees(page, "Your session has ended");
    await logIn(page);
    await sees(page, "Last test.ping");
    await page.goto("/ui/jobs/20000101000000000000");
    await page.getByRole("heading", { name: "Not found" }).waitFor();
  },
  /status of 40[14]/,
);

browserTest("a job is cancelled only after a question", async (page) => {
  const { jid } = await post("/v1/local/async", { tgt: "minion1", fun: "test.sleep", arg: [600] });
  await open(page, `/ui/jobs/${jid}`);
  await press(page, "Cancel");
  await page.keyboard.press("Escape");
  await page.reload();
  await press(page, "Cancel");
  await press(page, "Cancel the job");
  await hasStatus(page, "Cancelled");
});

browserTest("running a job again does not send the mask of a secret", async (page) => {
  const { jid } = await post("/v1/local", { tgt: "minion1", fun: "test.arg", kwarg: { password: "old" } });
  await open(page, `/ui/jobs/${jid}`);
  await go(page, "Run again");
  await press(page, "Run");
  await page.getByRole("alert").getByText("still hold [redacted]").waitFor();
  await fillIn(page, { Arguments: "password=new" });
  await press(page, "Run");
  await sees(page, "password: new");
});

browserTest("a state run shows as states, failures first", async (page) => {
  const states = {
    "pkg_|-nginx_|-nginx_|-installed": { result: true, changes: {}, duration: 12, __run_num__: 0 },
    "file_|-conf_|-/etc/x_|-managed": { result: true, changes: { diff: "New file" }, duration: 1500, __run_num__: 1 },
    "service_|-web_|-nginx_|-running": { result: false, changes: {}, comment: MARKUP, duration: 3, __run_num__: 2 },
  };
  await post("/v1/returns", { jid: "req", id: "edge1", fun: "state.apply", return: states, retcode: 2 });
  await open(page, "/ui/jobs?origin=minion");
  await go(page, "state.apply");
  await sees(page, "1 failed, 1 changed, 1 unchanged");
  assert.deepEqual(await page.locator(".state strong").allTextContents(), ["web", "conf", "nginx"]);
  for (const text of [MARKUP, "diff: New file", "1.5 s"]) await sees(page, text);
});

browserTest(
  "a key is rejected and accepted again",
  async (page) => {
    await open(page, "/ui/keys");
    await press(page, "Reject minion3");
    await press(page, "Reject the key");
    await sees(page, "1 rejected · 2 accepted");
    await press(page, "Accept minion3");
    await press(page, "Accept the key");
    await sees(page, "0 rejected · 3 accepted");
  },
  // The embedded engine has no `key.finger`.
  /status of 422/,
);

browserTest("events are filtered by tag, and wait while the view is paused", async (page) => {
  await open(page, "/ui/events?tag=deploy/*");
  await hasStatus(page, "Live");
  for (const tag of ["other/one", "deploy/one"]) await post("/v1/events", { tag });
  await sees(page, "deploy/one");
  await press(page, "Pause");
  await post("/v1/events", { tag: "deploy/two" });
  await sees(page, "1 new");
  assert.deepEqual(await page.locator(".event strong").allTextContents(), ["deploy/one"]);
  await press(page, "Resume");
  assert.deepEqual(await page.locator(".event strong").allTextContents(), ["deploy/two", "deploy/one"]);
});

browserTest("a broken stream is resumed from its last id, and the gateway's word of a gap is shown", async (page) => {
  const body = 'id: unknown\ndata: {"tag": "before/the/break", "data": {}}\n\n';
  await page.route("**/v1/events*", (route) => route.fulfill({ contentType: "text/event-stream", body }), { times: 1 });
  await open(page, "/ui/events");
  await sees(page, "saltgate/stream/gap Events may be missing here: the Last-Event-ID");
});

browserTest("the reference shows its operations with nothing from elsewhere", async (page) => {
  await page.goto("/docs");
  await page.getByText("List jobs, newest first").click();
  await sees(page, "A page of the jobs that you may see.");
});
