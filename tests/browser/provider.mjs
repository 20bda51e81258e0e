// A real OpenID provider on loopback. Its sign-in form takes any name and password.
// Usage: node provider.mjs FOLDER_WITH_NODE_MODULES PORT REDIRECT_URI
import { createRequire } from "node:module";

const [folder, port, redirect] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${folder}/`).resolve("oidc-provider"));

new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: "trainledger",
      client_secret: "test",
      redirect_uris: [redirect],
      post_logout_redirect_uris: [redirect],
    },
  ],
  claims: { email: ["email", "email_verified"], profile: ["name"] },
  conformIdTokenClaims: false,
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: sub, email_verified: true }),
  }),
}).listen(Number(port), "127.0.0.1");
