// Behind a proxy, only the browser knows the whole address. It goes into a shell's single quotes.
const url = (location.origin + location.pathname).replace(/(\/v\d+\.\d+)?\/?$/, "").replaceAll("'", "%27");
for (const place of document.querySelectorAll(".url")) place.textContent = url;
