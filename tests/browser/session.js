// A real Chromium at the gateway that tests/it/console.rs has started.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

/** @param {string} name */
export const setting = (name) => process.env[name] ?? assert.fail(`${name} is not set: run \`scripts/test console\``);

const PATIENCE_MS = 60_000;
const baseURL = setting("GATEWAY_URL");
const browser = await chromium.launch({ executablePath: setting("CHROMIUM") });
after(() => browser.close());

const credentials = JSON.stringify({ username: "admin", password: setting("ADMIN_PASSWORD") });
const headers = { "Content-Type": "application/json" };
const { token } = await (await fetch(`${baseURL}/v1/login`, { method: "POST", headers, body: credentials })).json();

/**
 * Posts as another client would, beside the browser.
 * @param {string} path
 * @param {object} body
 * @param {string} bearer
 */
export async function post(path, body, bearer = token) {
  const options = { method: "POST", headers: { ...headers, Authorization: `Bearer ${bearer}` } };
  const response = await fetch(baseURL + path, { ...options, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, text);
  return JSON.parse(text || "null");
}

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
      if (!url.startsWith(`${baseURL}/`) && !url.startsWith("data:")) complaints.push(`a request to ${url}`);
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
 * Opens a view, as the admin whose token `post` uses.
 * @param {Page} page
 * @param {string} path
 */
export async function open(page, path) {
  await page.goto(path);
  await page.getByText("Use an API key").click();
  await fillIn(page, { Token: token });
  await press(page, "Use this token");
}
