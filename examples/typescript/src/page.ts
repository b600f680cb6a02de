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
