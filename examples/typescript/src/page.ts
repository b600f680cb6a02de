// Small helpers for the page. All that comes from the chain goes in as text.

export function byId(id: string): HTMLElement {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no ${id}`);
  return element;
}

export function make<Tag extends keyof HTMLElementTagNameMap>(tag: Tag, className: string, ...content: (Node | string)[]) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...content);
  return element;
}

export const shortId = (id: string): string => `${id.slice(0, 6)}…${id.slice(-3)}`;
export const amount = (value: string | bigint): string => BigInt(value).toLocaleString("en");
export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));
export const pause = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Gives `parent` a child for each key of `rows`, in that order. A child whose key stays is left in the page
 * untouched, so it keeps its focus, a selection, and a click that has begun.
 */
export function showRows(parent: HTMLElement, rows: Map<string, () => HTMLElement>): void {
  for (const child of [...parent.children] as HTMLElement[]) if (!rows.has(child.dataset.key ?? "")) child.remove();
  let next = parent.firstElementChild as HTMLElement | null;
  for (const [key, makeRow] of rows) {
    if (next?.dataset.key === key) next = next.nextElementSibling as HTMLElement | null;
    else parent.insertBefore(makeRow(), next).dataset.key = key;
  }
}
