// Two masters, east and west, each with a minion1 of its own. The gateway is east's.

import assert from "node:assert/strict";

import { browserTest, fillIn, go, hasStatus, open, post, runAsShown, sees } from "./session.js";

browserTest("the masters are listed, a call goes to all, and jobs are filtered by master", async (page) => {
  await post("/v1/local", { master: "east", tgt: "*", fun: "test.echo", arg: ["x"] });
  await post("/v1/local", { master: "west", tgt: "*", fun: "test.arg" });
  await open(page, "/ui/masters");
  const west = page.getByRole("row").filter({ hasText: "west" });
  await west.getByText("Up", { exact: true }).waitFor();
  await west.getByRole("link", { name: "Jobs" }).click();
  await sees(page, "test.arg");
  assert.equal(await page.getByRole("row").filter({ hasText: "test.echo" }).count(), 0);

  await go(page, "Masters");
  await go(page, "Run on all");
  await fillIn(page, { Target: "minion1", Function: "test.ping" });
  assert.match((await runAsShown(page)) ?? "", /"master":"\*"/);
  await hasStatus(page, "Succeeded");
  await sees(page, "minion1@east");
  await sees(page, "minion1@west");
});
