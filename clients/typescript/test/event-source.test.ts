// The manual's bare `EventSource`, in a browser, behind a proxy that breaks its connections.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, get } from "node:http";
import { test } from "node:test";
import { newPage } from "./support/browser.ts";
import { TIP, dev } from "./support/deployment.ts";
import { assertSame } from "./support/events.ts";
import { LIMIT, defer } from "./support/processes.ts";

const PAGE = `<!doctype html><script>
  const [seen, events] = [[], new EventSource("/v0.1/subscribe?streams=outputs&from_block=150&to_block=${TIP}")];
  events.onmessage = ({ data }) => seen.push(JSON.parse(data));
  const ended = new Promise((resolve) => (events.onerror = () => events.readyState === events.CLOSED && resolve(seen)));
</script>`;

test("each event comes once through breaks in the middle of a batch", LIMIT, async (t) => {
  const outputs = await dev(t, "outputs");
  const cuts = [5000, 20_000, 9000];
  const proxy = createServer(({ url, headers }, response) => {
    if (!url.startsWith("/v0.1")) return response.writeHead(200, { "Content-Type": "text/html" }).end(PAGE);
    get(new URL(url, outputs.api), { headers }, (answer) => {
      let left = cuts.shift() ?? Infinity;
      response.writeHead(answer.statusCode, answer.headers);
      answer.on("end", () => response.end());
      answer.on("data", (chunk) => {
        if (left > 0) response.write(chunk.subarray(0, left));
        if ((left -= chunk.length) <= 0) response.end();
      });
    });
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  defer(t, () => proxy.close());
  const { page } = await newPage(t);
  await page.goto(`http://127.0.0.1:${proxy.address().port}/`);
  assertSame(await page.evaluate("ended"), await outputs.tail("--from", 150, "--to", TIP));
  assert.deepEqual(cuts, []);
});
