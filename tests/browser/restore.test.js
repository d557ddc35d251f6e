// tests/it/console.rs has restored a backup, which has the scheduled action `leap`.

import assert from "node:assert/strict";

import { browserTest, findings, get, go, open, post, press, sees } from "./session.js";

const NOTICE = "The database has gone back to";

browserTest(
  "everyone is told of a restore on each page, which is asked for once",
  async (page) => {
    const { token } = await post("/v1/keys", { name: "plain", perms: [".*"] });
    let asked = 0;
    page.on("request", (request) => (asked += Number(request.url().endsWith("/v1/restore"))));
    await open(page, "/ui/fleet", token);
    for (const name of ["Jobs", "Changes"]) {
      await go(page, name);
      await page.getByRole("heading", { name }).waitFor();
      await sees(page, NOTICE);
    }
    assert.equal(asked, 1);
    assert.equal(await page.getByText("See the held work").count(), 0);
    await page.goto("/ui/restore");
    await sees(page, "This is for admins");
    await press(page, "Log out");
    await page.getByRole("heading", { name: "Log in" }).waitFor();
    assert.equal(await page.getByText(NOTICE).count(), 0);
  },
  // An API key cannot be logged out.
  /status of 422/,
);

browserTest("an admin checks the held work, and resumes it", async (page) => {
  await open(page, "/ui/jobs");
  await go(page, "See the held work");
  await page.getByRole("row", { name: "leap Schedule" }).waitFor();
  assert.deepEqual(await findings(page), []);
  await go(page, "leap");
  await page.getByRole("heading", { name: "leap" }).waitFor();
  await go(page, "See the held work");
  await press(page, "Resume");
  await press(page, "Go back");
  assert.ok((await get("/v1/restore")).went_back_to);
  await press(page, "Resume");
  await press(page, "Resume the work");
  await sees(page, "No work is held");
  assert.equal(await page.getByText(NOTICE).count(), 0);
  assert.equal((await get("/v1/restore")).went_back_to, null);
});
