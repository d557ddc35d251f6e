// What only a real master can show. SCRATCH is its folder of states.

import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";

import {
  browserTest,
  fillIn,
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

const states = setting("SCRATCH");

browserTest(
  "the master's admin is told to give an eauth, since a local user has the name",
  async (page) => {
    await page.goto("/ui");
    await fillIn(page, { Username: "admin", Password: "admin-pw" });
    await press(page, "Log in");
    await page.getByRole("alert").getByText("a local user of this name comes first").waitFor();
    await fillIn(page, { Eauth: "file" });
    await press(page, "Log in");
    await sees(page, "Log out");
  },
  /status of 401/,
);

browserTest("a state run that is run again writes the same file", async (page) => {
  const file = `${states}/console-version.txt`;
  const contents = "v{{ pillar.ver }} {{ pillar.id + 1 }}";
  await writeFile(`${states}/console-version.sls`, `${file}: {file.managed: [contents: "${contents}"]}`);
  await open(page, "/ui/run");
  const line = "console-version concurrent=true pillar='{ver: 2.0, id: 12345678901234567890}'";
  await fillIn(page, { Target: "web1", Function: "state.sls", Arguments: line });
  const body = await runAsShown(page);
  await sees(page, "1 changed");
  assert.equal(await readFile(file, "utf8"), "v2.0 12345678901234567891\n");
  await go(page, "Run again");
  assert.equal(await runAsShown(page), await onItsMaster(body));
  await sees(page, "1 unchanged");
});

browserTest("an orchestration and its jobs link to each other, and a cancel says what it stopped", async (page) => {
  const step = "wait: {salt.function: [name: test.sleep, tgt: web2, arg: [600], timeout: 60]}";
  await writeFile(`${states}/console-orchestration.sls`, step);
  const { jid } = await post("/v1/runner/async", { fun: "state.orchestrate", arg: ["console-orchestration"] });
  await open(page, `/ui/jobs/${jid}`);
  await page.locator(".facts .names a").first().click();
  await page.getByRole("heading", { name: "test.sleep" }).waitFor();
  await go(page, jid);
  await page.getByRole("heading", { name: "state.orchestrate" }).waitFor();
  await press(page, "Cancel");
  await press(page, "Cancel the job");
  await hasStatus(page, "Cancelled");
  await sees(page, "The orchestration was stopped");
});
