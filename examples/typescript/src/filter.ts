// Turns a filter into a NATS wildcard. A token that is spelt wrong would silently match nothing.

import { FuelcastError } from "./errors.ts";

interface Token {
  allowed: string;
  /** The text as keys spell it, if it is valid. */
  spell(text: string): string | null;
}

const id: Token = {
  allowed: "64 hex digits, with or without 0x",
  spell: (text) => (/^(0x)?[0-9a-f]{64}$/.test(text) ? `0x${text.slice(-64)}` : null),
};
const optionalId: Token = {
  allowed: `${id.allowed}, or _`,
  spell: (text) => (text === "_" ? text : id.spell(text)),
};
const decimal: Token = {
  allowed: "a decimal number",
  spell: (text) => (/^\d{1,20}$/.test(text) ? BigInt(text).toString() : null),
};

function oneOf(...names: string[]): Token {
  return { allowed: names.join(", "), spell: (text) => (names.includes(text) ? text : null) };
}

const status = oneOf("success", "failure");
const coinKind = oneOf("coin", "contract", "message");
const outputKind = oneOf("coin", "change", "variable", "contract", "contract_created");
const receiptKind = oneOf(
  ...["call", "return", "return_data", "panic", "revert", "log", "log_data", "transfer"],
  ...["transfer_out", "script_result", "message_out", "mint", "burn"],
);
const tx = { tx_index: decimal, tx_id: id };
const part = { ...tx, index: decimal };
const holding = { owner: id, asset_id: optionalId };

/** The tokens that follow the height in each stream's keys, in order. */
const TOKENS = {
  blocks: {},
  transactions: { ...tx, kind: oneOf("script", "create", "mint", "upgrade", "upload", "blob"), status },
  inputs: { ...part, kind: coinKind, ...holding },
  outputs: { ...part, kind: outputKind, ...holding },
  receipts: { ...part, status, kind: receiptKind, from: optionalId, to: optionalId, asset_id: optionalId },
  logs: { ...part, status, contract_id: id, log_id: decimal },
  utxos: { ...part, event: oneOf("spent", "created"), kind: coinKind, ...holding },
  identifiers: { ...tx, kind: oneOf("address", "asset", "contract", "predicate", "script"), id },
};

export type StreamName = keyof typeof TOKENS;

export type Filter<S extends StreamName> = { [Name in keyof (typeof TOKENS)[S]]?: string | number | bigint };

export function patternOf<S extends StreamName>(stream: S, filter: Filter<S>): string {
  if (!Object.hasOwn(TOKENS, stream)) {
    throw new FuelcastError("invalid", `the streams are ${Object.keys(TOKENS).join(", ")}`);
  }
  const tokens = new Map<string, Token>(Object.entries(TOKENS[stream]));
  const names = [...tokens.keys()];
  const spelt = new Map<string, string>();
  for (const [name, value] of Object.entries<unknown>(filter)) {
    const token = tokens.get(name);
    if (!token) {
      const allowed = names.join(", ") || "nothing";
      throw new FuelcastError("invalid", `${stream} cannot be filtered by ${name}. Allowed: ${allowed}`);
    }
    if (typeof value === "number" && !Number.isSafeInteger(value)) {
      throw new FuelcastError("invalid", `${name}=${value} is not exact. Give it as a string or a bigint`);
    }
    const text = token.spell(String(value).trim().toLowerCase());
    if (text === null) {
      throw new FuelcastError("invalid", `${name}=${String(value)} is not valid. Allowed: ${token.allowed}`);
    }
    spelt.set(name, text);
  }
  return ["*", ...names.map((name) => spelt.get(name) ?? "*")].join(".");
}
