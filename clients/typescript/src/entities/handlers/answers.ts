// What handlers ask of the outside. Each key is asked once, so that a replay gets what the first run got.

import { checkId, jsonOf, shown } from "./fields.ts";

/** Answers as JSON, by their keys. */
export interface Answers {
  find(key: string): Promise<string | undefined>;
  /** Returns the answer that is now stored, which is an earlier one if there was one. */
  keep(key: string, answer: string): Promise<string>;
}

/** `guard` is told of the store's work, whose failure is not the handler's. */
export async function ask<Answer>(
  answers: Answers,
  key: string,
  question: () => Answer | Promise<Answer>,
  guard: <Result>(work: Promise<Result>) => Promise<Result>,
): Promise<Answer> {
  checkId(key, "the key of an answer");
  let stored = await guard(answers.find(key));
  if (stored === undefined) {
    const answer = await question();
    const json = jsonOf(answer);
    if (json === undefined) throw new TypeError(`the answer for ${shown(key)} must be plain JSON, and is ${shown(answer)}`);
    stored = await guard(answers.keep(key, json));
  }
  return JSON.parse(stored) as Answer;
}
