// The newest job has 30 returns, most of 300 KB.

import assert from "node:assert/strict";

import { browserTest, get, open, press, sees } from "./session.js";

browserTest("a large job is read a few pages at a time, and a search finds the rest", async (page) => {
  const { jid } = (await get("/v1/jobs")).items[0];
  /** @type {string[]} */
  const asked = [];
  page.on("request", (request) => asked.push(request.url()));
  await open(page, `/ui/jobs/${jid}`);
  await sees(page, "30 of 30 returned");
  await sees(page, "20 of 30 are read");
  await page.getByLabel("Find a minion").fill("ion7");
  await page.getByRole("link", { name: "minion7" }).waitFor();
  assert.match(page.url(), /=ion7$/);
  await page.goto(`/ui/jobs/${jid}`);
  await press(page, "Read more results");
  await page.getByText("20 of 30 are read").waitFor({ state: "detached" });
  assert.ok(!asked.some((url) => url.endsWith(`/v1/jobs/${jid}`)), "the whole document was read");
});
