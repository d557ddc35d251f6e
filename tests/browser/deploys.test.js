import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";

import {
  browserTest,
  fillIn,
  findings,
  get,
  go,
  hasStatus,
  open,
  post,
  press,
  runAsShown,
  sees,
  setting,
} from "./session.js";

/** @typedef {import("./session.js").Page} Page */

const scratch = setting("SCRATCH");
const LONG = `<b>${"out-of-the-pool-".repeat(20)}end`;
const DEPLOY = {
  before: [{ fun: "test.echo", arg: [{ list_join: [" ", [LONG, { get_param: "minion" }]] }], tgt: "minion3" }],
  after: [{ fun: "test.echo", arg: ["serve"], expect: "serve" }],
  rollback: { fun: "test.echo", arg: ["1.10"] },
  order: ["minion2"],
  one_per: "kernel",
};
const CHECK = { fun: "test.echo", arg: ["probe"], timeout: 60 };
const CALL = { tgt: "minion[12]", fun: "test.ping", check: CHECK, ...DEPLOY };

/** @param {object[]} rules */
const setRules = (...rules) => post("/v1/rules", { rules }, { method: "PUT" });
/** @param {string} name */
const until = (name) => ({ fun: "cmd.run", arg: [`until [ -e ${scratch}/${name} ]; do sleep 0.05; done`] });
/** @param {string} name */
const release = (name) => writeFile(`${scratch}/${name}`, "");
/** @type {(page: Page, name: string) => import("playwright-core").Locator} */
const region = (page, name) => page.getByRole("region", { name, exact: true });
/** @param {Record<string, unknown>} call */
const deployOf = (call) => Object.fromEntries(Object.keys(DEPLOY).map((name) => [name, call[name]]));

/** @param {Page} page */
async function assertLooksRight(page) {
  for (const width of [390, 1280]) {
    await page.setViewportSize({ width, height: 900 });
    assert.deepEqual(await findings(page), []);
  }
}

browserTest("an approver reads the whole of a deploy, and it is rolled back afterwards", async (page) => {
  await setRules({ name: "ask", when: {}, then: { approvals: 1 } });
  const { jid } = await post("/v1/local", CALL, { bearer: setting("REQUESTER_TOKEN") });
  await open(page, "/ui/approvals");
  const assertWhole = async (/** @type {string} */ title) => {
    const text = await region(page, title).innerText();
    for (const part of [LONG, "tgt=minion3", "probe", "expect=serve", "1.10", "minion2, then", "kernel"]) {
      assert.ok(text.includes(part), `${part} is not in ${text}`);
    }
    await assertLooksRight(page);
  };
  await assertWhole(`Each minion's turn in job ${jid}`);
  await go(page, "Open this request");
  await assertWhole("Each minion's turn");
  assert.equal(await page.getByRole("button", { name: "Roll back" }).count(), 0);
  await press(page, "Approve");
  await hasStatus(page, "Succeeded");

  await setRules();
  await press(page, "Roll back");
  await press(page, "Roll it back");
  await sees(page, "A rollback of");
  await hasStatus(page, "Succeeded");
  await go(page, jid);
  await region(page, "Results").getByText("Rolled back", { exact: true }).waitFor();
  await page.getByRole("link", { name: (await get(`/v1/jobs/${jid}`)).rollbacks[0] }).waitFor();
  await assertLooksRight(page);

  await page.getByRole("listitem", { name: "after[0]" }).getByRole("link", { name: "for minion2" }).click();
  await sees(page, "as its after job");
  await page.goBack();
  await go(page, "List their jobs");
  await sees(page, "(check)");
  await go(page, "Reset");
  await sees(page, "test.ping");
  await page.getByText("(before)").first().waitFor({ state: "detached" });
  await page.getByLabel("Steps and check tries").selectOption("Shown");
  await sees(page, "(before)");
});

browserTest("a repeated deploy and one that is saved as an action keep their steps", async (page) => {
  await setRules({ name: "alone", when: { fun: "test.ping" }, then: "exclusive" });
  const job = await post("/v1/local", CALL);
  assert.deepEqual(job.rules, ["alone"]);
  await open(page, `/ui/jobs/${job.jid}`);
  await page.getByRole("link", { name: "alone" }).waitFor();
  await go(page, "Run again");
  const label = "Steps, rollback and order";
  const carried = await page.getByLabel(label).inputValue();
  assert.deepEqual(JSON.parse(carried), DEPLOY);
  await assertLooksRight(page);
  await fillIn(page, { [label]: carried.slice(0, -1) });
  await press(page, "Run");
  await page.getByRole("alert").getByText("write one map in braces").waitFor();
  await fillIn(page, { [label]: carried });
  const sent = JSON.parse((await runAsShown(page)) ?? "");
  assert.deepEqual([sent.rules, sent.check], [undefined, CHECK]);
  await hasStatus(page, "Succeeded");
  assert.deepEqual(deployOf(await get(new URL(page.url()).pathname.replace("/ui", "/v1"))), DEPLOY);

  await go(page, "Save as an action");
  await fillIn(page, { Name: "deploy" });
  await press(page, "Save");
  await page.getByRole("heading", { name: "deploy", exact: true }).waitFor();
  const ran = await post("/v1/actions/deploy/run", {});
  assert.deepEqual([ran.status, deployOf(ran)], ["succeeded", DEPLOY]);
});

browserTest("a job's page follows its steps, its check and its rollback", async (page) => {
  await setRules();
  const check = `test -e ${scratch}/well && echo up || echo '<i>ill'`;
  const { jid } = await post("/v1/local/async", {
    tgt: "minion1",
    fun: "test.ping",
    max_failures: 0,
    before: [until("drained")],
    check: { fun: "cmd.run", arg: [check], expect: "up", timeout: 600 },
    after: [until("served"), { fun: "cmd.run", arg: [`test -e ${scratch}/undone`] }],
    rollback: until("undone"),
  });
  await open(page, `/ui/jobs/${jid}`);
  const results = region(page, "Results");
  await sees(page, "1 at the steps before");
  await results.getByText("Drained", { exact: true }).waitFor();
  await release("drained");
  await results
    .getByText(/The last answer to cmd.run was: .*<i>ill/)
    .last()
    .waitFor();
  await release("well");
  await sees(page, "1 at the steps after");
  await release("served");
  await hasStatus(page, "Rolling back");
  await region(page, "Waves of the rollback").getByText("1 running").waitFor();
  await results.getByRole("listitem", { name: "after[1]" }).getByText("Failed", { exact: true }).waitFor();
  await assertLooksRight(page);
  await release("undone");
  await hasStatus(page, "Failed");
  await results.getByText("Rolled back", { exact: true }).waitFor();
  await results.getByText("Drained", { exact: true }).waitFor({ state: "detached" });
});

browserTest("the rules' page shows who holds and who waits, and an admin frees a drained minion", async (page) => {
  await setRules(
    { name: "one-of-each", when: { fun: "test.ping" }, then: { max_unavailable: 1, per: "kernel" } },
    { name: "alone", when: { fun: "test.ping" }, then: "exclusive" },
  );
  await open(page, "/ui/rules");
  await sees(page, "At most 1 unavailable");
  await sees(page, "No place is held");
  const echo = { fun: "test.echo", arg: ["ill"] };
  const check = { ...echo, expect: "up", timeout: 1 };
  const left = await post("/v1/local", { tgt: "minion1", fun: "test.ping", before: [echo], check, after: [echo] });
  const { jid } = await post("/v1/local/async", { tgt: "minion2", fun: "test.ping" });
  await page.getByRole("group", { name: "Waiting job table" }).getByRole("link", { name: jid }).waitFor();
  await region(page, "Exclusive holds").getByRole("link", { name: "minion2" }).waitFor();
  await assertLooksRight(page);

  await go(page, left.jid);
  await sees(page, "The check's last answer");
  await page.goBack();
  await go(page, jid);
  await sees(page, `minion1 was left drained by job ${left.jid}`);
  await page.goBack();
  await region(page, "Drained minions").getByRole("button", { name: "Free minion1" }).click();
  await press(page, "Free now");
  await sees(page, "No place is held");
  assert.equal((await get(`/v1/jobs/${jid}?wait=60`)).status, "succeeded");
});
