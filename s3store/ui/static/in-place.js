// A link marked data-in-place swaps the `.opens` box around it for the data-piece of its page.
// Without this script, it is an ordinary link.

async function openInPlace(link, { focus }) {
  const box = link.closest(".opens");
  box.setAttribute("aria-busy", "true");
  link.textContent = "Reading…";
  try {
    const page = new DOMParser().parseFromString(await (await fetch(link.href)).text(), "text/html");
    const piece = page.querySelector("[data-piece]");
    box.replaceWith(piece ?? page.body.textContent);
    if (focus) piece?.focus({ preventScroll: true });
  } catch {
    box.removeAttribute("aria-busy");
    link.textContent = "The dashboard did not answer. Try again";
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  openInPlace(link, { focus: true });
});

for (const link of document.querySelectorAll('a[data-in-place="now"]')) {
  openInPlace(link, { focus: false });
}
