// Guesses which rows the next events will read, so that one query fetches them all. A wrong guess costs only time.
//
// An id is usually made of an event's values, as in `${value.owner}/${value.asset}`. So the id of one row that was not in memory
// shows how the same handler will name the rows of other events.

/** A shorter value counts only if it is the whole id, since it would be found in most ids by chance. */
const MIN_PART_LENGTH = 8;
const MAX_VALUES = 200;

/** The keys that lead to one value of a handler's argument. */
type Path = string[];

/** An id's parts: text that stays, and the places of the values between. */
export type IdForm = (string | Path)[];

function valuesIn(given: unknown, path: Path, found: [text: string, path: Path][]): void {
  if (typeof given === "string" || typeof given === "number") found.push([String(given), path]);
  if (typeof given !== "object" || given === null) return;
  for (const [key, inner] of Object.entries(given).slice(0, MAX_VALUES)) if (found.length < MAX_VALUES && path.length < MAX_VALUES) valuesIn(inner, [...path, key], found);
}

/** Null if the id has none of the argument's values. */
export function formOf(id: string, given: unknown): IdForm | null {
  const values: [string, Path][] = [];
  valuesIn(given, [], values);
  let form: IdForm = [id];
  for (const [text, path] of values.sort(([one], [other]) => other.length - one.length)) {
    if (text.length < MIN_PART_LENGTH && (text !== id || text === "")) continue;
    form = form.flatMap((part) => (typeof part === "string" ? part.split(text).flatMap((piece, at) => (at === 0 ? [piece] : [path, piece])) : [part]));
  }
  return form.length > 1 ? form : null;
}

/** Null if the argument lacks one of the values. */
export function idBy(form: IdForm, given: unknown): string | null {
  const valueAt = (path: Path): unknown => path.reduce((inner, key) => (inner as Record<string, unknown> | null | undefined)?.[key], given);
  const parts = form.map((part) => (typeof part === "string" ? part : valueAt(part)));
  return parts.every((part) => typeof part === "string" || typeof part === "number") ? parts.join("") : null;
}
