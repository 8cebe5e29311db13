"use strict";
document.documentElement.classList.add("scripted");

document.addEventListener("DOMContentLoaded", () => {
  const filter = document.getElementById("filter");
  if (!filter) return;
  const problems = document.getElementById("problems");
  const nodes = [...document.querySelectorAll("#nodes tbody")];
  const words = new Map(nodes.map((node) => {
    const cells = [...node.rows[0].cells].map((cell) => cell.textContent);
    return [node, [...cells, node.dataset.words].join(" ").toLowerCase()];
  }));

  function expand(node, open) {
    node.classList.toggle("open", open);
    node.querySelector("button").setAttribute("aria-expanded", open);
  }

  function applyFilter() {
    const wanted = filter.value.toLowerCase().split(/\s+/);
    for (const node of nodes) {
      const matches = wanted.every((word) => words.get(node).includes(word));
      node.hidden = !matches || (problems.checked && node.dataset.state === "ok");
    }
    for (const mark of document.querySelectorAll("[data-node]")) {
      mark.hidden = document.getElementById(mark.dataset.node).hidden;
    }
    document.getElementById("shown").value = `${nodes.filter((node) => !node.hidden).length} of ${nodes.length}`;
  }

  function reveal(hash) {
    const node = nodes.find((candidate) => `#${candidate.id}` === hash);
    if (!node) return;
    if (node.hidden) {
      filter.value = "";
      problems.checked = false;
      applyFilter();
    }
    expand(node, true);
    node.scrollIntoView({ block: "nearest" });
    node.querySelector("button").focus();
  }

  filter.addEventListener("input", applyFilter);
  problems.addEventListener("change", applyFilter);

  document.addEventListener("click", (event) => {
    const link = event.target.closest("a");
    const node = event.target.closest(".row")?.parentElement;
    if (link) {
      event.preventDefault();
      reveal(link.hash);
    } else if (node) {
      expand(node, !node.classList.contains("open"));
    }
  });

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const node = event.target.closest(".row")?.parentElement;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "/" && event.target !== filter) {
      event.preventDefault();
      filter.select();
      filter.focus();
    } else if (step && (node || event.target === filter)) {
      event.preventDefault();
      const shown = nodes.filter((candidate) => !candidate.hidden);
      shown[shown.indexOf(node) + step]?.querySelector("button").focus();
    } else if (event.key === "Escape" && node) {
      expand(node, false);
    }
  });

  applyFilter();
  reveal(location.hash);
});
