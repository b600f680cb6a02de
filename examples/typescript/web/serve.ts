// Bundles the page and serves it on loopback. PORT=0 takes any free port.

import { fileURLToPath } from "node:url";
import { context } from "esbuild";

const web = fileURLToPath(new URL(".", import.meta.url));
const bundler = await context({
  entryPoints: [`${web}main.ts`],
  outdir: web,
  bundle: true,
  format: "esm",
  write: false,
});
const { port } = await bundler.serve({ servedir: web, host: "127.0.0.1", port: Number(process.env.PORT ?? 8000) });
console.log(`Open http://127.0.0.1:${port}/`);
