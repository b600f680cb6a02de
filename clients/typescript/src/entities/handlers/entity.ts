// One entity's declaration, and the three forms of its rows: a handler's object, a list of values, and that list as text.

import { FuelcastError } from "../../errors.ts";
import type { FieldKind, Fields } from "../definition.ts";
import { KINDS, isText, shown } from "./fields.ts";
import type { Value } from "./fields.ts";

/** PostgreSQL cuts a longer name, so two names could become one. */
const MAX_NAME_BYTES = 63;
/** Every table has columns of these names already. */
const TAKEN_FIELDS = ["id", "ctid", "tableoid", "xmin", "xmax", "cmin", "cmax"];

/** A row's values as a JSON array, or null where there is no row. Equal rows have equal text. */
export type Stored = string | null;

export interface Field {
  name: string;
  kind: FieldKind;
  isNullable: boolean;
}

function checkName(name: string, what: string): void {
  if (name === "" || name === "__proto__" || !isText(name) || Buffer.byteLength(name) > MAX_NAME_BYTES) {
    throw new FuelcastError("invalid", `${what} cannot be called ${shown(name)}. A name has 1 to ${MAX_NAME_BYTES} bytes, and is not __proto__`);
  }
}

export class Entity {
  readonly name: string;
  /** The journal knows a row by a key, which is this prefix and the row's id. */
  readonly prefix: string;
  readonly number: number;
  readonly fields: readonly Field[];
  readonly #names: Set<string>;

  constructor(number: number, name: string, fields: Fields) {
    checkName(name, "an entity");
    if (Object(fields) !== fields) throw new FuelcastError("invalid", `the entity ${name} is an object of fields, such as { total: "bigint" }`);
    [this.number, this.name, this.prefix] = [number, name, `${number}:`];
    this.#names = new Set(Object.keys(fields));
    this.fields = Object.entries<unknown>(fields).map(([field, type]) => {
      checkName(field, `a field of ${name}`);
      if (TAKEN_FIELDS.includes(field)) throw new FuelcastError("invalid", `${name}.${field} needs another name: every table has a column ${field}`);
      const kind = typeof type === "string" ? type.replace(/\?$/, "") : "";
      if (!Object.hasOwn(KINDS, kind)) {
        throw new FuelcastError("invalid", `${name}.${field} has the type ${shown(type)}. Allowed: ${Object.keys(KINDS).join(", ")}, each also with ?`);
      }
      return { name: field, kind: kind as FieldKind, isNullable: kind !== type };
    });
  }

  /** Throws for a row that does not fit. */
  valuesOf(id: string, given: unknown): Value[] {
    if (typeof given !== "object" || given === null) throw new TypeError(`a row of ${this.name} must be an object, and is ${shown(given)}`);
    const row = given as Record<string, unknown>;
    for (const name in row) {
      if (this.#names.has(name) || (name === "id" && row.id === id)) continue;
      throw new TypeError(`${this.name} has no field ${name}. It has: ${[...this.#names].join(", ")}`);
    }
    return this.fields.map(({ name, kind, isNullable }) => {
      const value = Object.hasOwn(row, name) ? row[name] : undefined;
      const isAbsent = value === null || value === undefined;
      if (isAbsent && isNullable) return null;
      const fitted = isAbsent ? undefined : KINDS[kind].fit(value);
      if (fitted !== undefined) return fitted;
      throw new TypeError(`${this.name}.${name} of ${shown(id)} must be ${KINDS[kind].wants}, and is ${shown(value)}`);
    });
  }

  rowOf(values: readonly Value[] | null): Record<string, unknown> | undefined {
    if (values === null) return undefined;
    const row: Record<string, unknown> = {};
    let at = 0;
    for (const { name, kind } of this.fields) {
      const value = values[at++];
      row[name] = kind === "json" && value !== null ? JSON.parse(value as string) : value;
    }
    return row;
  }

  store(values: readonly Value[] | null): Stored {
    return values && JSON.stringify(values.map((value) => (typeof value === "bigint" ? String(value) : value)));
  }

  restore(stored: Stored): Value[] | null {
    if (stored === null) return null;
    return (JSON.parse(stored) as Value[]).map((value, at) => (value !== null && this.fields[at]?.kind === "bigint" ? BigInt(value) : value));
  }

  /** From a table's columns, each as text. */
  storeColumns(columns: readonly (string | null)[]): Stored {
    return this.store(
      this.fields.map(({ kind }, at) => {
        const text = columns[at] ?? null;
        return text === null ? null : KINDS[kind].parse(text);
      }),
    );
  }
}

/** The contracts that handlers follow. They are rows like any other, so a correction adds and drops them as it does rows. */
export const FOLLOWED = new Entity(0, "fuelcast_followed", { template: "text" });

/** Splits a row's key into the number of its entity and its id. */
export function splitKey(key: string): [number: number, id: string] {
  const at = key.indexOf(":");
  return [Number(key.slice(0, at)), key.slice(at + 1)];
}
