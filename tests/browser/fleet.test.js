// On a real master: web1 is up and in sync. db1 is down, has `release: bullseye`, and fails the state `postgres`.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";

import { browserTest, fillIn, go, open, press, sees } from "./session.js";

/**
 * @param {import("./session.js").Page} page
 * @param {string[]} ids
 */
async function lists(page, ids) {
  await page.getByRole("heading", { name: "Minions" }).waitFor();
  await page.locator(".heading").getByText(`${ids.length} minion`).waitFor();
  assert.deepEqual(await page.locator("tbody td:first-child a").allTextContents(), ids);
}

browserTest("each chart of the fleet leads to its minions", async (page) => {
  await open(page, "/ui?by=release");
  for (const bar of ["bullseye 1", "Down 1", "Failed 1", "postgres"]) {
    await go(page, bar);
    await lists(page, ["db1"]);
    await page.goBack();
  }
  await go(page, "postgres");
  await go(page, "db1");
  await page.getByRole("row", { name: "postgres site Failed" }).waitFor();
  await page.getByRole("row", { name: "release bullseye" }).waitFor();
  await page.getByRole("row", { name: "grains.setval No response" }).waitFor();
});

browserTest("the list finds a part of an id, shows and exports grains, and fills in the run form", async (page) => {
  await open(page, "/ui/minions");
  await lists(page, ["db1", "web1"]);
  await fillIn(page, { "Part of an id": "EB", "Grains to show": "role" });
  await press(page, "Apply");
  await lists(page, ["web1"]);
  await page.getByRole("cell", { name: "web", exact: true }).waitFor();
  const download = page.waitForEvent("download");
  await press(page, "Export CSV");
  assert.match(await readFile(await (await download).path(), "utf8"), /^id,.*,role\nweb1,.*,in_sync,web\n$/);

  await press(page, "Run on these");
  await sees(page, "Means 1 minion.");
  assert.equal(await page.getByLabel("Target", { exact: true }).inputValue(), "web1");
  // The text first: `web1` is no grain target, and a slow browser would have it previewed and refused.
  await fillIn(page, { Target: "kernel:Linux" });
  await page.getByLabel("Target type").selectOption("grain");
  await sees(page, "Means 2 minions, 1 of them down.");
});
