// An OpenID Connect provider on loopback: node provider.js PORT KEYS_FILE KEY...
//
// It publishes each KEY and signs with the first. A KEY is ALGORITHM:ID, made on first use and kept in KEYS_FILE, so
// that a restart with other KEYs is a rotation. The client credentials grant gives JWT access tokens, for the audience
// in `resource`. The client `ops` is in the group `operators`; the tokens of `brief` last for three seconds.
// A token request's `header` and `claims`, as JSON, replace those fields of the token.
//
// The client `saltgate` signs people on, at REDIRECT_URI or as a device. Any name will do; `boss` is in `admins`.

import { generateKeyPairSync } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import Provider from "oidc-provider";

const [port, keysFile, ...wanted] = process.argv.slice(2);
const issuer = `http://127.0.0.1:${port}`;
const kinds = {
  RS256: ["rsa", { modulusLength: 2048 }],
  ES256: ["ec", { namedCurve: "P-256" }],
  ES512: ["ec", { namedCurve: "P-521" }],
};
const groups = { ops: ["staff", "operators"], brief: ["operators"], ann: [], stranger: ["staff"] };

// The package's own pages load fonts from the internet.
const show = (context, html) => (context.body = `<!doctype html><link rel="icon" href="data:,">${html}`);
const confirm = (context, form) => show(context, `${form}<button form="op.deviceConfirmForm">Confirm</button>`);

const stored = existsSync(keysFile) ? JSON.parse(readFileSync(keysFile, "utf8")) : {};
const keys = wanted.map((name) => {
  const [alg, kid] = name.split(":");
  stored[name] ??= { ...generateKeyPairSync(...kinds[alg]).privateKey.export({ format: "jwk" }), alg, kid, use: "sig" };
  return stored[name];
});
writeFileSync(keysFile, JSON.stringify(stored));
const [{ alg, kid }] = keys;

const provider = new Provider(issuer, {
  jwks: { keys },
  enabledJWA: { idTokenSigningAlgValues: Object.keys(kinds) },
  clientDefaults: { id_token_signed_response_alg: alg },
  clients: [
    ...Object.keys(groups).map((name) => ({
      client_id: name,
      client_secret: `${name}-secret`,
      grant_types: ["client_credentials"],
      redirect_uris: [],
      response_types: [],
    })),
    {
      client_id: "saltgate",
      token_endpoint_auth_method: "none",
      grant_types: ["authorization_code", "urn:ietf:params:oauth:grant-type:device_code"],
      redirect_uris: [process.env.REDIRECT_URI],
    },
  ],
  claims: { openid: ["sub", "access"] },
  findAccount: (_context, sub) => ({
    accountId: sub,
    claims: () => ({ sub, access: { groups: sub === "boss" ? ["admins"] : [] } }),
  }),
  conformIdTokenClaims: false,
  renderError: (context, error) => (context.body = error),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    deviceFlow: {
      enabled: true,
      userCodeInputSource: show,
      userCodeConfirmSource: confirm,
      successSource: (context) => show(context, "The device is signed on."),
    },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_context, audience) => ({
        scope: "",
        audience,
        accessTokenFormat: "jwt",
        jwt: { sign: { alg, kid } },
      }),
    },
  },
  formats: {
    customizers: {
      jwt: (context, _token, parts) => {
        const { header = "{}", claims = "{}" } = context.oidc.body;
        parts.header = JSON.parse(header);
        Object.assign(parts.payload, JSON.parse(claims));
      },
    },
  },
  extraTokenClaims: (_context, token) => ({ access: { groups: groups[token.clientId] } }),
  ttl: { ClientCredentials: (_context, _token, client) => (client.clientId === "brief" ? 3 : 3600) },
});

provider.use(async (context, next) => {
  if (!context.path.startsWith("/interaction/")) return next();
  const accountId = context.query.name;
  if (!accountId) return show(context, '<form><label>Your name <input name="name"></label></form>');
  const grant = new provider.Grant({ accountId, clientId: "saltgate" });
  grant.addOIDCScope("openid profile email");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  context.redirect(await provider.interactionResult(context.req, context.res, result));
});

provider.listen(Number(port), "127.0.0.1", () => console.log(`the issuer is ${issuer}`));
