// Keeps the page up to date in place, so that its scroll position, and a selection in a part that has not changed, stay.
const lost = document.getElementById("lost");
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, 2000));
  if (document.hidden) continue;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
    const newer = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of document.querySelectorAll("[data-live]")) {
      const html = newer.getElementById(part.id);
      if (!part.isEqualNode(html)) part.replaceChildren(...html.childNodes);
    }
    [document.title, lost.hidden] = [newer.title, true];
  } catch {
    [document.title, lost.hidden] = ["No answer · fuelcast", false];
  }
}
