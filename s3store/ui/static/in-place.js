// A link or a form marked data-in-place swaps the `.opens` box around it for the data-piece of its
// page. Inside data-addressed, that page's address becomes this one's. If the piece cannot be read,
// the box stays, and offers to try again. Without this script, they are ordinary links and forms.

async function fetchPiece(address) {
  let answer, html;
  try {
    answer = await fetch(address);
    html = await answer.text();
  } catch {
    throw new Error("The dashboard did not answer.");
  }
  const page = new DOMParser().parseFromString(html, "text/html");
  const piece = page.querySelector("[data-piece]");
  if (answer.ok && piece) return piece;
  throw new Error((piece ?? page.querySelector("main") ?? page.body).textContent);
}

function offerRetry(box, address, reason) {
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const alert = make("div", { className: "alert retry", role: "alert" });
  const retry = make("a", { className: "button", href: address, textContent: "Try again" });
  retry.dataset.inPlace = "";
  alert.append(make("span", { textContent: reason }), retry);
  box.querySelector(":scope > .retry")?.remove();
  const header = box.querySelector(":scope > header");
  header ? header.after(alert) : box.append(alert);
  return retry;
}

// While its box is busy, a link with data-progress shows the text at that address in place of its own.
async function showProgress(link, box) {
  const own = link.textContent;
  while (box.isConnected && box.hasAttribute("aria-busy")) {
    link.textContent = await fetch(link.dataset.progress).then((r) => r.text()).catch(() => own);
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
  link.textContent = own;
}

async function openInPlace(control, address, { focus }) {
  const box = control.closest(".opens");
  if (box.hasAttribute("aria-busy")) return;
  const step = document.activeElement?.dataset.step;
  box.setAttribute("aria-busy", "true");
  if (control.dataset.progress) showProgress(control, box);
  let focused;
  try {
    const piece = await fetchPiece(address);
    if (box.closest("[data-addressed]")) history.pushState({ inPlace: true }, "", address);
    box.replaceWith(piece);
    focused = piece.querySelector(`[data-step="${step}"]`) ?? piece;
  } catch (error) {
    box.removeAttribute("aria-busy");
    focused = offerRetry(box, address, error.message);
  }
  if (focus) focused.focus({ preventScroll: true });
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  openInPlace(link, link.href, { focus: true });
});

document.addEventListener("submit", (event) => {
  const form = event.target.closest("form[data-in-place]");
  if (!form) return;
  event.preventDefault();
  openInPlace(form, `${form.action}?${new URLSearchParams(new FormData(form))}`, { focus: true });
});

// Back and Forward between pieces change only the address.
if (document.querySelector("[data-addressed]")) {
  history.replaceState({ inPlace: true }, "");
  addEventListener("popstate", (event) => event.state?.inPlace && location.reload());
}

for (const link of document.querySelectorAll('a[data-in-place="now"]')) {
  openInPlace(link, link.href, { focus: false });
}
