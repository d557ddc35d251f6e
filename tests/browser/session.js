// A real Chromium at the gateway that tests/it/console.rs has started.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import axe from "axe-core";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

/** @param {string} name */
export const setting = (name) => process.env[name] ?? assert.fail(`${name} is not set: run \`scripts/test console\``);

const PATIENCE_MS = 60_000;
const baseURL = setting("GATEWAY_URL");
/** How the URLs begin that a page may ask for. A test adds its own servers. */
export const ours = [`${baseURL}/`, "data:"];
const browser = await chromium.launch({ executablePath: setting("CHROMIUM") });
after(() => browser.close());

const credentials = JSON.stringify({ username: "admin", password: setting("ADMIN_PASSWORD") });
const headers = { "Content-Type": "application/json" };
const { token } = await (await fetch(`${baseURL}/v1/login`, { method: "POST", headers, body: credentials })).json();

/**
 * Posts as another client would, beside the browser.
 * @param {string} path
 * @param {object | string} body A string is JSON already.
 * @param {{ bearer?: string, method?: string }} how
 */
export async function post(path, body, { bearer = token, method = "POST" } = {}) {
  const options = { method, headers: { ...headers, Authorization: `Bearer ${bearer}` } };
  const response = await fetch(baseURL + path, {
    ...options,
    body: typeof body === "string" ? body : JSON.stringify(body),
  });
  const text = await response.text();
  assert.ok(response.ok, text);
  return JSON.parse(text || "null");
}

/** @param {string} path */
export const get = async (path) =>
  (await fetch(baseURL + path, { headers: { Authorization: `Bearer ${token}` } })).json();

/**
 * A test in a tab of its own. It also fails on a script error, a violation of the policy, or a request to elsewhere.
 * @param {string} name
 * @param {(page: Page) => Promise<void>} steps
 * @param {RegExp} [expected] The console errors that the steps cause on purpose.
 */
export function browserTest(name, steps, expected) {
  test(name, async (context) => {
    const page = await browser.newPage({ baseURL, reducedMotion: "reduce" });
    context.after(() => page.close());
    page.setDefaultTimeout(PATIENCE_MS);
    /** @type {string[]} */
    const complaints = [];
    page.on("pageerror", (error) => complaints.push(String(error)));
    // Chromium reports each violation of the policy as a console error.
    page.on(
      "console",
      (line) => line.type() === "error" && !expected?.test(line.text()) && complaints.push(line.text()),
    );
    page.on("request", (request) => {
      const url = request.url();
      if (!ours.some((start) => url.startsWith(start))) complaints.push(`a request to ${url}`);
    });
    await steps(page).catch(async (error) => {
      throw new Error(`${error.message}\n${complaints.join("\n")}\n${await page.innerText("body")}`, { cause: error });
    });
    assert.deepEqual(complaints, []);
  });
}

/**
 * @param {Page} page
 * @param {string} name
 */
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

/**
 * @param {Page} page
 * @param {Record<string, string>} values By the labels of their fields.
 */
export async function fillIn(page, values) {
  for (const [label, value] of Object.entries(values)) await page.getByLabel(label, { exact: true }).fill(value);
}

/**
 * Opens a view, as the admin whose token `post` uses, or with another token.
 * @param {Page} page
 * @param {string} path
 * @param {string} bearer
 */
export async function open(page, path, bearer = token) {
  await page.goto(path);
  await page.getByText("Use an API key").click();
  await fillIn(page, { Token: bearer });
  await press(page, "Use this token");
}

/** @type {(page: Page, text: string) => Promise<void>} */
export const sees = (page, text) => page.getByText(text).filter({ visible: true }).first().waitFor();
/** @type {(page: Page, status: string) => Promise<void>} */
export const hasStatus = (page, status) => page.locator(".heading").getByRole("status").getByText(status).waitFor();
/** @type {(page: Page, name: string) => Promise<void>} */
export const go = (page, name) => page.getByRole("link", { name, exact: true }).first().click();

/**
 * Presses Run, checks that the request is the one on show, and gives its body without white space.
 * @param {Page} page
 */
export async function runAsShown(page) {
  const shown = await page.locator("aside pre").textContent();
  const sent = page.waitForRequest((request) => request.method() === "POST");
  await press(page, "Run");
  const request = await sent;
  assert.equal(`POST ${new URL(request.url()).pathname}\n${request.postData()}`, shown);
  return request.postData()?.replace(/\s/g, "");
}

/**
 * The body that repeats a call, which names the master that it ran on.
 * @param {string | undefined} body
 */
export async function onItsMaster(body) {
  const { items } = await get("/v1/masters");
  return body?.replace("{", `{"master":${JSON.stringify(items[0].name)},`);
}

/**
 * What axe-core finds serious, and whether the page is too wide.
 * @param {Page} page
 */
export async function findings(page) {
  const { violations } = /** @type {axe.AxeResults} */ (await page.evaluate(`${axe.source}; axe.run()`));
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  const isTooWide = await page.evaluate(() => document.documentElement.scrollWidth > innerWidth);
  const each = serious.map(({ id, nodes }) => `${id}: ${nodes[0]?.html} ${nodes[0]?.failureSummary}`);
  return [...each, ...(isTooWide ? ["it is wider than the window"] : [])].map((text) => `${page.url()}: ${text}`);
}
