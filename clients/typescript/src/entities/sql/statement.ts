// Several changes as one SQL statement, which is one transaction and one round trip.

export class Statement {
  readonly values: unknown[] = [];
  readonly #changes: string[] = [];

  /** Returns the placeholder of a value. Values never become part of the SQL. */
  bind(value: unknown, type: string): string {
    return `$${this.values.push(value)}::${type}`;
  }

  /** Binds a list as JSON, which both drivers pass on quicker than an array. */
  bindJson(list: readonly unknown[]): string {
    return this.bind(JSON.stringify(list), "text::jsonb");
  }

  /** All changes see the tables as they were before the statement, and no two may change the same row. */
  add(change: string): void {
    this.#changes.push(`change_${this.#changes.length} AS (${change})`);
  }

  endingWith(last: string): string {
    return this.#changes.length === 0 ? last : `WITH ${this.#changes.join(", ")} ${last}`;
  }
}
