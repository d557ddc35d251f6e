import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";

import { browserTest, fillIn, go, hasStatus, open, post, press, runAsShown, sees, setting } from "./session.js";

const scratch = setting("SCRATCH");

browserTest("a rollout is started, paused and resumed, stops at its budget, and is retried", async (page) => {
  const command = `until [ -e ${scratch}/go ]; do sleep 0.1; done; mkdir ${scratch}/first || test -e ${scratch}/fixed`;
  await open(page, "/ui/run");
  await page.getByText("Batch, rollout and other options").click();
  await fillIn(page, { Target: "*", Function: "cmd.run", Arguments: `'${command}'`, Batch: "1, 25%" });
  await fillIn(page, { "Max failures": "0", Check: "test.echo ok" });
  const sent = await runAsShown(page);
  assert.match(
    sent ?? "",
    /"batch":\[1,"25%"\],"max_failures":0,"check":{"fun":"test.echo","arg":\["ok"\],.*"timeout":600}/,
  );

  await page.getByRole("listitem", { name: "Wave 1" }).getByText("1 running").waitFor();
  await press(page, "Pause");
  await hasStatus(page, "Paused");
  await writeFile(`${scratch}/go`, "");
  await page.getByRole("listitem", { name: "Wave 1" }).getByText("1 succeeded").waitFor();
  await sees(page, "3 waiting");
  await press(page, "Resume");
  await hasStatus(page, "Failed");
  await sees(page, "1 failed, and 0 may");
  await sees(page, "Paused by admin");

  await writeFile(`${scratch}/fixed`, "");
  await press(page, "Retry the failed");
  await press(page, "Retry on 3 minions");
  await sees(page, "A retry of");
  await hasStatus(page, "Succeeded");
});

browserTest("what waits for me is listed, and is rejected with a comment", async (page) => {
  await open(page, "/ui/approvals");
  await sees(page, "Nothing waits for you");
  await post("/v1/rules", { rules: [{ name: "ask", when: {}, then: { approvals: 1 } }] }, { method: "PUT" });
  const bearer = await readFile(`${scratch}/key`, "utf8");
  await post("/v1/local", { tgt: "minion[12]", fun: "test.echo", arg: ["<b>"] }, { bearer });
  await go(page, "test.echo");
  await hasStatus(page, "Awaiting approval");
  await sees(page, "The rule ask asks for 1 approval");
  await fillIn(page, { Comment: "not today" });
  await press(page, "Reject");
  await hasStatus(page, "Cancelled");
  await sees(page, "not today");
  await go(page, "Rules");
  await sees(page, "1 approval");
});
