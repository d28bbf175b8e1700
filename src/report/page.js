"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const indexed = (selector) => all(selector).map((node) => [node, node.textContent.toLowerCase()]);

const entries = indexed(".entry");
const hosts = indexed(".hosts li");

document.getElementById("search").addEventListener("input", (event) => {
  const query = event.target.value.trim().toLowerCase();
  for (const [node, text] of entries) node.hidden = !text.includes(query);
  for (const [node, text] of hosts) node.hidden = !text.includes(query);
  for (const group of all(".group")) {
    const named = group.querySelector(".hosts li:not([hidden])") !== null;
    // A group that was found by its CPU keeps all of its hosts.
    if (!named) for (const host of all(".hosts li", group)) host.hidden = false;
    group.querySelector("details").open = named && query !== "";
  }
  const hasMatch = (node) => node.querySelector(".entry:not([hidden])") !== null;
  for (const node of all(".overview, .part, .pool")) node.hidden = query !== "" && !hasMatch(node);
  const found = document.getElementById("found");
  found.hidden = query === "";
  found.textContent = `Matches: ${entries.filter(([node]) => !node.hidden).length}`;
});

document.getElementById("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});

for (const matrix of all(".matrix")) {
  const showReasons = ({ target }) => {
    if (!target.matches("td[title]")) return;
    const route = `From ${target.parentElement.rowIndex} to ${target.cellIndex}`;
    matrix.closest(".part").querySelector(".why").textContent = `${route}: ${target.title}`;
  };
  matrix.addEventListener("click", showReasons);
  matrix.addEventListener("focusin", showReasons);
}

for (const button of all(".copyable button")) {
  button.addEventListener("click", async () => {
    const text = button.nextElementSibling;
    // The selection is the fallback where a browser gives a local file no clipboard.
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}
