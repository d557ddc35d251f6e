import assert from "node:assert/strict";
import { mkdir, writeFile } from "node:fs/promises";

import {
  browserTest,
  fillIn,
  get,
  go,
  hasStatus,
  onItsMaster,
  open,
  post,
  press,
  runAsShown,
  sees,
  setting,
} from "./session.js";

/** @typedef {import("./session.js").Page} Page */

const scratch = setting("SCRATCH");
const MARKUP = "<script>document.title=1</script><img src=x onerror=alert(1)>";

/** @param {Page} page */
async function logIn(page, password = setting("ADMIN_PASSWORD")) {
  await fillIn(page, { Username: "admin", Password: password });
  await page.keyboard.press("Enter");
}

/** @param {Page} page */
async function revokeToken(page) {
  const { token } = JSON.parse(await page.evaluate(() => sessionStorage.session));
  await post("/v1/logout", {}, { bearer: token });
}

browserTest("a user logs in, runs a job, sees its returns arrive as text, and finds it in the list", async (page) => {
  await page.goto("/ui");
  await logIn(page);
  await sees(page, "No job has failed");
  await go(page, "Jobs");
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

browserTest("an admin hands a stack to someone else", async (page) => {
  await post("/v1/keys", { name: "heir", perms: ["test.*"] });
  const resources = { ping: { create: { tgt: "*", fun: "test.ping" } } };
  await post("/v1/stacks", { name: "handed", template: { resources } });
  await open(page, "/ui/stacks/handed");
  await press(page, "Hand over");
  await fillIn(page, { "New owner": "key:heir" });
  await press(page, "Change the owner");
  await sees(page, "Take over");
  assert.equal((await get("/v1/stacks/handed")).user, "heir");
  await post("/v1/stacks/handed", {}, { method: "DELETE" });
  await get("/v1/stacks/handed?wait=60");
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
  await fillIn(page, { Template: stack });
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
    await revokeToken(page);
    await sees(page, "Your session has ended");
    await logIn(page);
    await sees(page, "Last test.ping");
    await page.goto("/ui/jobs/20000101000000000000");
    await page.getByRole("heading", { name: "Not found" }).waitFor();
  },
  /status of 40[14]/,
);

browserTest(
  "a button whose reply was lost starts its job once, however often it is pressed",
  async (page) => {
    /** @type {(url: RegExp, submit: () => Promise<void>) => Promise<void>} */
    async function withLostReply(url, submit) {
      await page.route(url, (route) => route.fetch().then(() => route.abort()), { times: 1 });
      await submit();
      await page.getByRole("alert").waitFor();
      const [first] = (await get("/v1/jobs")).items;
      await submit();
      await page.waitForURL(new RegExp(first.jid));
      await hasStatus(page, "Failed");
    }
    await open(page, "/ui/run");
    await fillIn(page, { Target: "minion1", Function: "test.retcode" });
    await withLostReply(/local\/async$/, () => press(page, "Run"));
    await withLostReply(/retry$/, () => press(page, "Retry the failed").then(() => press(page, "Retry on 1 minion")));
  },
  /ERR_FAILED/,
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
  const { results } = await get(`/v1/jobs/${jid}`);
  assert.equal(await page.locator(".group .reason").textContent(), results.minion1.reason);
});

browserTest("running a job again does not send the mask of a secret", async (page) => {
  const { jid } = await post("/v1/local", { tgt: "minion1", fun: "test.arg", kwarg: { password: "old" } });
  await open(page, `/ui/jobs/${jid}`);
  await go(page, "Run again");
  await press(page, "Run");
  await page.getByRole("alert").getByText("still hold [redacted]").waitFor();
  await fillIn(page, { Arguments: "other=[redacted]" });
  await press(page, "Run");
  await page.getByRole("alert").getByText("still hold [redacted]").waitFor();
  await fillIn(page, { Arguments: "password=new" });
  await press(page, "Run");
  await sees(page, "password: new");
});

browserTest("numbers are sent, shown and sent again as they were typed", async (page) => {
  await open(page, "/ui/run");
  const line = "18446744073709551615 pillar='{ver: 2.0, 443: b, 80: a}'";
  await fillIn(page, { Target: "minion1", Function: "test.arg", Arguments: line });
  const body =
    '{"tgt":"minion1","tgt_type":"glob","fun":"test.arg","arg":[18446744073709551615],"kwarg":{"pillar":{"ver":2.0,"443":"b","80":"a"}}}';
  assert.equal(await runAsShown(page), body);
  await hasStatus(page, "Succeeded");
  assert.match(
    await page.locator(".group .output").innerText(),
    /- 18446744073709551615\n.*ver: 2\.0\s+443: b\s+80: a/s,
  );
  await go(page, "Run again");
  assert.equal(await runAsShown(page), await onItsMaster(body));
  await hasStatus(page, "Succeeded");
});

browserTest("an integer beyond 64 bits is sent and shown with all its digits", async (page) => {
  const { jid } = await post("/v1/local", { tgt: "minion1", fun: "test.echo", arg: ["found it"] });
  await open(page, "/ui/run");
  await page.getByLabel("Run on").selectOption("runner");
  await fillIn(page, { Function: "jobs.lookup_jid", Arguments: jid });
  assert.equal(await runAsShown(page), `{"fun":"jobs.lookup_jid","arg":[${jid}]}`);
  await sees(page, "minion1: found it");

  const posted = await post(
    "/v1/returns",
    '{"jid": "req", "id": "edge2", "fun": "a.b", "return": [18446744073709551617]}',
  );
  await page.goto(`/ui/jobs/${posted.jid}`);
  assert.equal(await page.locator(".group .output").textContent(), "- 18446744073709551617");
});

browserTest("running a job again keeps its options", async (page) => {
  const call = { tgt: "*", tgt_type: "glob", fun: "test.ping" };
  for (const options of [{ subset: 1, timeout: 7.5 }, { batch: "50%", metadata: { ticket: "7" } }, { batch: 2 }]) {
    const { jid } = await post("/v1/local", { ...call, ...options });
    await ("subset" in options ? open(page, `/ui/jobs/${jid}`) : page.goto(`/ui/jobs/${jid}`));
    await sees(page, Object.entries(options)[0]?.join("=") ?? "");
    await go(page, "Run again");
    assert.equal(await runAsShown(page), await onItsMaster(JSON.stringify({ ...call, ...options })));
    await sees(page, "subset" in options ? "1 of 1 returned" : "3 of 3 returned");
  }
});

browserTest(
  "an edited form keeps its edits over a new login",
  async (page) => {
    const { jid } = await post("/v1/local", { tgt: "*", fun: "test.arg", arg: ["site"] });
    await page.goto(`/ui/run?from=${jid}`);
    await logIn(page);
    await fillIn(page, { Target: "minion[12]", Arguments: "site test=true", Subset: "1" });
    // Not before the click: the form's own count of minions would get the 401 first, and take the button away.
    await page.route(/local\/async$/, (route) => revokeToken(page).then(() => route.continue()), { times: 1 });
    await press(page, "Run");
    await sees(page, "Your session has ended");
    await logIn(page);
    await sees(page, "The form is as you left it");
    const edited = {
      tgt: "minion[12]",
      tgt_type: "glob",
      fun: "test.arg",
      arg: ["site"],
      kwarg: { test: true },
      subset: 1,
    };
    assert.equal(await runAsShown(page), await onItsMaster(JSON.stringify(edited)));
    await hasStatus(page, "Succeeded");
  },
  /status of 401/,
);

browserTest(
  "a stack's page does not touch a newer stack of the same name",
  async (page) => {
    const resources = { one: { create: { tgt: "minion1", fun: "cmd.run", arg: ["false"] } } };
    const request = { name: "reused", template: { resources } };
    await post("/v1/stacks", request);
    await open(page, "/ui/stacks/reused");
    await hasStatus(page, "Create failed");
    await post("/v1/stacks/reused", {}, { method: "DELETE" });
    await get("/v1/stacks/reused?wait=60");
    await post("/v1/stacks", request);
    const newer = await get("/v1/stacks/reused?wait=60");
    for (const buttons of [["Retry"], ["Delete", "Delete the stack"]]) {
      const refused = page.waitForResponse((response) => response.status() === 409);
      for (const name of buttons) await press(page, name);
      await refused;
      await sees(page, "now belongs to another stack");
    }
    assert.deepEqual(await get("/v1/stacks/reused"), newer);
  },
  /status of 409/,
);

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

browserTest("a state run that returns while its job goes on is shown as states", async (page) => {
  const states = { "file_|-conf_|-/etc/x_|-managed": { result: true, changes: { diff: "New file" } } };
  const folder = `${scratch}/live-states`;
  const until = (/** @type {string} */ file) => `until [ -e ${file} ]; do sleep 0.05; done`;
  await mkdir(folder);
  // The first minion to get there holds the job open.
  const hold = `cd ${folder}; ${until("start")}; if mkdir held 2>/dev/null; then ${until("end")}; fi`;
  const call = { tgt: "minion[12]", fun: ["cmd.run", "test.echo"], arg: [[hold], [states]] };
  await open(page, `/ui/jobs/${(await post("/v1/local/async", call)).jid}`);
  await sees(page, "0 of 2 returned");
  await writeFile(`${folder}/start`, "");
  for (const text of ["1 of 2 returned", "1 changed", "diff: New file"]) await sees(page, text);
  await hasStatus(page, "Running");
  await writeFile(`${folder}/end`, "");
  await hasStatus(page, "Succeeded");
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
