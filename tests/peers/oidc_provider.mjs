// An OpenID provider whose development pages accept any name. Run it where the package is installed.
import { createRequire } from "node:module";

const [port, redirectUri] = process.argv.slice(2);
const { Provider } = await import(createRequire(`${process.cwd()}/`).resolve("oidc-provider"));

new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "manyroom", client_secret: "client-secret", redirect_uris: [redirectUri] }],
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["preferred_username"] },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({
      sub,
      preferred_username: sub,
      email: `${sub.replace("unverified-", "")}@example.com`,
      email_verified: !sub.startsWith("unverified-"),
    }),
  }),
}).listen(Number(port), "127.0.0.1");
