// A node that a test can slow down or stop.

import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { listen } from "./processes.ts";

/** Stands before the node at `url`. It fails all while `isDown`, and the pages for which `withholds` their first height. */
export async function gateway(t, url) {
  const node = { url: "", isDown: false, withholds: (from: number) => from < 0 };
  const server = createServer(async (request, response) => {
    try {
      const body = await buffer(request);
      const answer = await fetch(new URL(request.url, url), { method: "POST", body, headers: { "content-type": "application/json" } });
      const { operationName, variables } = JSON.parse(body.toString());
      const text = await answer.text();
      const fails = node.isDown || (operationName === "Page" && node.withholds(Number(variables.after ?? -1) + 1));
      response.writeHead(fails ? 503 : 200).end(fails ? "" : text);
    } catch {
      response.destroy();
    }
  });
  node.url = `http://127.0.0.1:${await listen(t, server)}`;
  return node;
}
