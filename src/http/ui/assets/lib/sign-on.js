// Single sign-on: the browser goes to the provider, and comes back to /ui/sso with a code.

import { beginSession, request } from "./api.js";
import { keepDraftsOverReload } from "./drafts.js";
import { entryKey, here, withPrefix } from "./router.js";

const CALLBACK = "/ui/sso";

export async function beginSignOn() {
  const body = { redirect_uri: location.origin + withPrefix(CALLBACK) };
  const { url, ticket } = await request("POST", "/v1/sso/begin", { body });
  sessionStorage.setItem(
    "sign-on",
    JSON.stringify({ ticket, key: entryKey(), url: location.pathname + location.search }),
  );
  keepDraftsOverReload();
  location.assign(url);
}

/** Does nothing unless the provider has just sent the browser back. Either way it leaves the URL that was asked for. */
export async function finishSignOn() {
  if (here() !== CALLBACK) return;
  const [query, begun] = [
    new URLSearchParams(location.search),
    JSON.parse(sessionStorage.getItem("sign-on") ?? "null"),
  ];
  sessionStorage.removeItem("sign-on");
  history.replaceState({ key: begun?.key }, "", begun?.url ?? withPrefix("/ui"));
  if (!begun) throw new Error("This sign-on was not begun in this tab. Start again.");
  // Anyone can make a link with an error_description, so only the code's own letters are shown.
  if (!query.has("code"))
    throw new Error(`The provider did not sign you on: ${/^[a-z_]*/.exec(query.get("error") ?? "")?.[0]}`);
  const body = { ticket: begun.ticket, code: query.get("code"), state: query.get("state") };
  beginSession(await request("POST", "/v1/sso/finish", { body }));
}
