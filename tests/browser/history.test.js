// The pages that tell what has happened: changes, packages, the search of jobs, purges and the audit trail.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";

import { browserTest, fillIn, findings, get, go, hasStatus, open, post, press, sees, setting } from "./session.js";

/** @typedef {import("./session.js").Page} Page */

const MARKUP = "<img src=x onerror=alert(1)>";

/**
 * Posts the return of a run with one state.
 * @param {string} id
 * @param {string} name
 * @param {object} state
 */
function applied(id, name, state = {}) {
  const own = { result: true, changes: { diff: "-old line\n+new line\n" }, __run_num__: 0, __sls__: "web", ...state };
  return post("/v1/returns", {
    jid: "req",
    id,
    fun: "state.apply",
    return: { [`file_|-conf_|-${name}_|-managed`]: own },
  });
}

/** @type {(page: Page, name: string | RegExp) => import("playwright-core").Locator} */
const rowOf = (page, name) => page.getByRole("row", { name });

/**
 * Waits until a column of the table has just these texts.
 * @param {Page} page
 * @param {number} column From 1.
 * @param {string[]} texts
 */
async function lists(page, column, texts) {
  const selector = `main:not([aria-busy]) tbody td:nth-child(${column}) a`;
  await page.waitForFunction(
    ({ selector, texts }) =>
      `${[...document.querySelectorAll(selector)].map((link) => link.textContent)}` === `${texts}`,
    { selector, texts },
  );
}

/** @param {Page} page */
async function exported(page) {
  const download = page.waitForEvent("download");
  await press(page, "Export CSV");
  return readFile(await (await download).path(), "utf8");
}

browserTest(
  "a change opens to its diff, stays open as others come, and leads to where else it was made",
  async (page) => {
    await applied("web1", "/etc/[a].conf", { comment: "It was updated" });
    await applied("web2", "/etc/[a].conf", { result: false, changes: {}, comment: "No space left" });
    const { jid } = await applied("web1", "/etc/a.conf");
    await open(page, "/ui/changes");
    await lists(page, 2, ["web1", "web2", "web1"]);
    await rowOf(page, `web1 file.managed /etc/a.conf Changed admin ${jid}`).getByRole("button").click();
    assert.equal((await page.locator(".added").innerText()).trim(), "+new line");
    assert.equal((await page.locator(".removed").innerText()).trim(), "-old line");
    await applied("db1", "/etc/motd");
    await lists(page, 2, ["db1", "web1", "web2", "web1"]);
    await sees(page, "+new line");
    assert.deepEqual(await findings(page), []);
    await page.getByRole("button", { expanded: true }).click();
    assert.equal(await page.getByText("+new line").count(), 0);

    await go(page, "/etc/[a].conf");
    await lists(page, 2, ["web2", "web1"]);
    await page.getByLabel("Outcome").selectOption("failed");
    await lists(page, 2, ["web2"]);
    await page.reload();
    await rowOf(page, "web2").getByRole("button").click();
    await sees(page, "No space left");
    assert.match(await exported(page), /^at,minion,.*\n.*,web2,.*,failed,.*\n$/);

    await page.goto("/ui/minions/web1");
    await page.getByRole("region", { name: "Latest changes" }).getByText("/etc/a.conf").waitFor();
    await go(page, "All its changes");
    await page.getByRole("heading", { name: "Changes", exact: true }).waitFor();
    await lists(page, 2, ["web1", "web1"]);
    await page.goto("/ui/changes?limit=3");
    await go(page, "Next page");
    await lists(page, 2, ["web1"]);
  },
);

browserTest("a minion's markup stays text in its changes and packages, and a cut change says so", async (page) => {
  await applied("evil", MARKUP, { comment: MARKUP + "x".repeat(20_000), changes: { diff: `+${MARKUP}\n+\n` } });
  await open(page, "/ui/changes?minion=evil");
  await rowOf(page, MARKUP).getByRole("button").click();
  for (const text of ["is shortened here", `+${MARKUP}`, `${MARKUP}xxx`]) await sees(page, text);
  assert.equal(await page.locator("main img").count(), 0);

  await post("/v1/returns", { jid: "req", id: "evil", fun: "pkg.list_pkgs", return: { [MARKUP]: `1${MARKUP}` } });
  await page.goto("/ui/packages?name=*img*");
  await rowOf(page, `${MARKUP} 1${MARKUP} 1 evil`).waitFor();
  assert.equal(await page.locator("main img").count(), 0);
  await go(page, MARKUP);
  await rowOf(page, /^evil/).getByText(`${MARKUP} 1${MARKUP}`).waitFor();
  assert.equal(await page.locator("main img").count(), 0);
});

browserTest("a grain's values, a minion's own run and an incomplete list are told in words", async (page) => {
  // An embedded minion's grains never change, a posted return has a user, and only an upgrade leaves the list incomplete.
  const grain = { kind: "grain", at: "2026-12-25T04:08:56Z", minion: "web1", master: "east", name: "role" };
  const [state] = (await get("/v1/changes?minion=db1")).items;
  const json = {
    items: [
      { ...grain, old: null, new: MARKUP },
      { ...state, user: null },
    ],
    next: null,
    incomplete: true,
  };
  await page.route("**/v1/changes*", (route) => route.fulfill({ json }));
  await open(page, "/ui/changes");
  await sees(page, "changes may be missing");
  await rowOf(page, "/etc/motd Changed the minion itself").waitFor();
  await rowOf(page, `grain role not set → ${MARKUP}`).getByRole("button").click();
  await rowOf(page, `Old not set New ${MARKUP}`).waitFor();
});

browserTest("packages below a version lead to their minions, and what is not known is said", async (page) => {
  await open(page, "/ui/packages?name=openssl&tgt=minion*");
  for (const text of ["No list is known", "The packages of 4 minions are not known"]) await sees(page, text);
  for (const [id, openssl] of Object.entries({ minion1: "3.0.9", minion2: "3.0.14", minion3: "1:1.1" }))
    await post("/v1/returns", { jid: "req", id, fun: "pkg.list_pkgs", return: { openssl, vim: "9.0" } });
  await fillIn(page, { "Below version": "2.0" });
  await press(page, "Apply");
  const caveats = ["The packages of 1 minion are", "leaves out 1 minion only because", "The oldest list was made"];
  for (const text of ["None in the known lists", ...caveats]) await sees(page, text);
  await fillIn(page, { "Below version": "3.0.11" });
  await press(page, "Apply");
  await lists(page, 4, ["minion1"]);
  await rowOf(page, "openssl 3.0.9 1 minion1").waitFor();
  assert.deepEqual(await findings(page), []);

  await go(page, "List these minions");
  await lists(page, 1, ["minion1"]);
  await rowOf(page, /minion1.*openssl 3.0.9 (just now|\d+ min ago)/).waitFor();
  for (const text of ["1 more minion may match", "leaves out 1 minion only because"]) await sees(page, text);
  assert.match(await exported(page), /^id,.*,packages,packages_listed_at\nminion1,.*3\.0\.9.*\n$/);
  await press(page, "Run on these");
  await sees(page, "Means 1 minion.");
  assert.equal(await page.getByLabel("Target", { exact: true }).inputValue(), "minion1");

  for (const [id, listed] of Object.entries({ minion1: /just now|min ago/, minion4: /not known/ })) {
    await page.goto(`/ui/minions/${id}`);
    assert.match(await page.locator("dt:text('Packages listed') + dd").innerText(), listed);
  }
});

browserTest("jobs are found by their arguments and metadata, also past an empty page", async (page) => {
  await post("/v1/local", { tgt: "minion1", fun: "test.echo", arg: ["a Needle"] });
  await post("/v1/local", { tgt: "minion1", fun: "test.ping", metadata: { ticket: "CHG-7" } });
  await open(page, "/ui/jobs");
  await fillIn(page, { "In the arguments": "needle" });
  await press(page, "Apply");
  await lists(page, 1, ["test.echo"]);
  await fillIn(page, { "In the arguments": "", Metadata: "ticket:CHG-7" });
  await press(page, "Apply");
  await lists(page, 1, ["test.ping"]);

  const { next } = await get("/v1/jobs?limit=1");
  await page.route(/\/v1\/jobs\?(?!.*cursor)/, (route) => route.fulfill({ json: { items: [], next } }));
  await page.goto("/ui/jobs?search=needle");
  await sees(page, "The next page searches further back");
  await go(page, "Next page");
  await lists(page, 1, ["test.echo"]);
});

browserTest(
  "only an admin is offered a purge, which asks first, and says why it is refused",
  async (page) => {
    const { token } = await post("/v1/keys", { name: "plain", perms: [".*"] });
    const { jid } = await post("/v1/local", { tgt: "minion1", fun: "test.echo", arg: ["hunter2"] }, { bearer: token });
    await open(page, `/ui/jobs/${jid}`, token);
    await page.getByRole("link", { name: "Run again" }).waitFor();
    assert.equal(await page.getByRole("button", { name: "Purge" }).count(), 0);
    await page.evaluate(() => sessionStorage.clear());

    await open(page, `/ui/jobs/${jid}`);
    await press(page, "Purge");
    await sees(page, "arguments, returns, events and changes go for good");
    await press(page, "Go back");
    assert.equal((await get(`/v1/jobs/${jid}`)).jid, jid);
    await press(page, "Purge");
    await press(page, "Purge for good");
    await sees(page, `1 job is gone for good: ${jid}`);
    await page.reload();
    await page.getByRole("heading", { name: "Not found" }).waitFor();
    await page.goto(`/ui/audit?jid=${jid}`);
    await rowOf(page, "call test.echo (its arguments are not kept) Succeeded").waitFor();

    const rollout = await post("/v1/local", {
      tgt: "minion1",
      fun: "test.ping",
      batch: 1,
      check: { fun: "test.echo", arg: ["checked"], timeout: 60 },
    });
    const [check] = (await get("/v1/jobs?search=checked&steps=true")).items;
    await page.goto(`/ui/jobs/${check.jid}`);
    await hasStatus(page, "Succeeded");
    await press(page, "Purge");
    await press(page, "Purge for good");
    await page.getByRole("alert").getByText(`is a part of job ${rollout.jid}`).waitFor();
  },
  /status of 40[49]/,
);

browserTest("the audit trail tells a call that ran from one that did not, and shows what was changed", async (page) => {
  const password = setting("ADMIN_PASSWORD");
  await post("/v1/users", { name: "asker", password, perms: [".*"] });
  const { token: bearer } = await post("/v1/login", { username: "asker", password });
  const rules = [{ name: "ask", when: { fun: "test.arg" }, then: { approvals: 1 } }];
  await post("/v1/rules", { rules }, { method: "PUT" });
  const ask = (/** @type {string} */ word) =>
    post("/v1/local/async", { tgt: "minion1", fun: "test.arg", arg: [word], kwarg: { n: 1 } }, { bearer });
  await ask("waits");
  await post(`/v1/jobs/${(await ask("unwanted")).jid}/reject`, {});
  await post(`/v1/jobs/${(await ask(MARKUP)).jid}/approve`, {});
  await post("/v1/local", { tgt: "minion[12]", fun: "cmd.run", arg: [`mkdir ${setting("SCRATCH")}/once`] });
  for (const fun of ["test.ping", "test.version"])
    await post("/v1/actions/probe", { call: { tgt: "minion1", fun } }, { method: "PUT" });

  await open(page, "/ui/audit");
  for (const name of [
    "test.arg waits n=1 Not started awaiting approval",
    "test.arg unwanted n=1 Never ran cancelled",
    `test.arg '${MARKUP}' n=1 Succeeded asked`,
    /cmd.run 'mkdir .*' Failed/,
    'save action probe call.fun "test.ping" → "test.version"',
  ])
    await rowOf(page, name).waitFor();
  assert.equal(await page.locator("main img").count(), 0);
  assert.deepEqual(await findings(page), []);
  const { results } = await get(`/v1/jobs/${(await get("/v1/jobs?fun=cmd.run")).items[0].jid}`);
  await fillIn(page, { Minion: results.minion1.status === "succeeded" ? "minion1" : "minion2" });
  await press(page, "Apply");
  await rowOf(page, /cmd.run .* Succeeded job failed/).waitFor();
});
