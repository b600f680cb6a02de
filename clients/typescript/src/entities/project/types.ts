// Writes the TypeScript types of an ABI's events. docs/events.md has the forms that they describe.

import { Contracts } from "../../abi/contracts.ts";
import { decoderOf } from "../../abi/decode.ts";
import { found, resolverOf } from "../../abi/types.ts";
import type { Abi, Type } from "../../abi/types.ts";

const OPTION = "enum std::option::Option";
const TEXTS = /^(str|str\[.*|struct std::string::String)$/;
const DECIMALS = /^(u64|u128|u256|raw untyped ptr|struct std::u128::U128)$/;
const IDS = /^(b256|struct std::(address::Address|asset_id::AssetId|contract_id::ContractId))$/;
const BYTES = /^(raw untyped slice|struct std::(bytes::Bytes|b512::B512))$/;

/** A type, and one value of it, both as source code. */
export interface Form {
  type: string;
  sample: string;
}

/** A name as the key of an object. An ABI may be anybody's, so none of its text becomes code. */
export function keyOf(name: string): string {
  if (name === "__proto__") return '["__proto__"]';
  return /^[a-z_$][\w$]*$/i.test(name) ? name : JSON.stringify(name);
}

function objectOf(members: [name: string, form: Form][]): Form {
  if (members.length === 0) return { type: "Record<string, never>", sample: "{}" };
  const list = (part: keyof Form, between: string): string => members.map(([name, form]) => `${keyOf(name)}: ${form[part]}`).join(between);
  return { type: `{ ${list("type", "; ")} }`, sample: `{ ${list("sample", ", ")} }` };
}

function oneOf(variants: Form[]): Form {
  return { type: variants.map(({ type }) => type).join(" | ") || "never", sample: variants[0]?.sample ?? "undefined as never" };
}

function formOf({ name, given, parts }: Type, isInsideOption = false): Form {
  if (name === "()") return { type: "null", sample: "null" };
  if (name === "bool") return { type: "boolean", sample: "true" };
  if (/^u(8|16|32)$/.test(name)) return { type: "number", sample: "1" };
  if (DECIMALS.test(name)) return { type: "string", sample: '"1"' };
  if (IDS.test(name)) return { type: "string", sample: `"0x${"01".repeat(32)}"` };
  if (BYTES.test(name)) return { type: "string", sample: '"0x01"' };
  if (TEXTS.test(name)) return { type: "string", sample: '"a"' };
  if (name === "struct std::vec::Vec") return { type: `Array<${formOf(found(given[0])).type}>`, sample: "[]" };

  const members = parts.map(([member, part]): [string, Form] => [member, formOf(part, name === OPTION)]);
  const forms = members.map(([, form]) => form);
  if (name.startsWith("[")) return { type: `Array<${found(forms[0]).type}>`, sample: "[]" };
  if (name.startsWith("(")) return { type: `[${forms.map(({ type }) => type).join(", ")}]`, sample: `[${forms.map(({ sample }) => sample).join(", ")}]` };
  if (name === OPTION && !isInsideOption) return oneOf(forms);
  if (name.startsWith("struct ")) return objectOf(members);
  const nameOnly = (variant: string): Form => ({ type: JSON.stringify(variant), sample: JSON.stringify(variant) });
  return oneOf(members.map((variant, at) => (parts[at]?.[1].name === "()" ? nameOnly(variant[0]) : objectOf([variant]))));
}

/** By name, the events that can be decoded. Throws a `FuelcastError` for what is no ABI. */
export function eventsOf(abi: object): Map<string, Form> {
  const contracts = new Contracts({ id: "0".repeat(64), abi });
  const [resolve, events] = [resolverOf(abi as Abi), new Map<string, Form>()];
  const typeIds = new Map((abi as Abi).loggedTypes.map(({ logId, concreteTypeId }) => [logId, concreteTypeId]));
  for (const name of contracts.names()) {
    try {
      const type = resolve(found(typeIds.get(found(contracts.logIds([name])[0]))));
      decoderOf(type);
      events.set(name, formOf(type));
    } catch {
      // No log of this type decodes, so no handler could get one.
    }
  }
  return events;
}

/** A module that exports the ABI, with the types of its events. */
export function moduleOf(abi: object): string {
  const members = [...eventsOf(abi)].map(([name, { type }]) => `  ${keyOf(name)}: ${type};\n`);
  return `// Written by \`fuelcast-entities types\`. Numbers of more than 32 bits are decimal strings, and ids and bytes are 0x hex.

import type { TypedAbi } from "fuelcast/entities";

export interface Events {
${members.join("")}}

export const abi: TypedAbi<Events> = JSON.parse(
  ${JSON.stringify(JSON.stringify(abi))},
);
`;
}
