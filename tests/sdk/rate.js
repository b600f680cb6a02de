// node rate.js ABI LOGS
//
// Prints how many logs a second the SDK decodes. LOGS has a log id and the data in hex on each line.

import { readFileSync } from "node:fs";
import { performance } from "node:perf_hooks";
import { argv } from "node:process";
import { Interface, arrayify } from "fuels";

const [abi, text] = argv.slice(2).map((path) => readFileSync(path, "utf8"));
const coder = new Interface(JSON.parse(abi));
const logs = text.trim().split("\n").map((line) => line.split(" ")).map(([id, data]) => [id, arrayify(data)]);
const decodeAll = () => logs.forEach(([id, data]) => coder.decodeLog(data, id));

// The first pass lets the engine optimise.
decodeAll();
const started = performance.now();
decodeAll();
console.log((logs.length * 1000) / (performance.now() - started));
