// An OpenID Connect provider on loopback: node provider.js PORT KEYS_FILE KEY...
//
// It publishes each KEY and signs with the first. A KEY is ALGORITHM:ID, made on first use and kept in KEYS_FILE, so
// that a restart with other KEYs is a rotation. The client credentials grant gives JWT access tokens, for the audience
// in `resource`. The client `ops` is in the group `operators`; the tokens of `brief` last for three seconds.

import { generateKeyPairSync } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import Provider from "oidc-provider";

const [port, keysFile, ...wanted] = process.argv.slice(2);
const issuer = `http://127.0.0.1:${port}`;
const kinds = { RS256: ["rsa", { modulusLength: 2048 }], ES256: ["ec", { namedCurve: "P-256" }] };
const groups = { ops: ["staff", "operators"], brief: ["operators"], ann: [], stranger: ["staff"] };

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
  clientDefaults: { id_token_signed_response_alg: alg },
  clients: Object.keys(groups).map((name) => ({
    client_id: name,
    client_secret: `${name}-secret`,
    grant_types: ["client_credentials"],
    redirect_uris: [],
    response_types: [],
  })),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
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
  extraTokenClaims: (_context, token) => ({ access: { groups: groups[token.clientId] } }),
  ttl: { ClientCredentials: (_context, _token, client) => (client.clientId === "brief" ? 3 : 3600) },
});

provider.listen(Number(port), "127.0.0.1", () => console.log(`the issuer is ${issuer}`));
