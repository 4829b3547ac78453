// A page with the `.live` badge asks whether its record has changed, and gets 204 if it has not.
// Otherwise each element with an id and `data-live` takes its children from the new page. A child
// that is served as before is left alone, with whatever the reader has opened or selected in it.
// With `data-live="follow"`, a reader who is at the end of the page stays at its end.
// A new page without the badge ends the polling. Without this script, the page is an ordinary one.

(() => {
  const SOON = 1000, LATE = 5000;
  const badge = document.querySelector(".live");
  const regions = (page) => page.querySelectorAll("[data-live][id]");
  const served = new WeakMap();
  let { stamp, poll } = badge.dataset;

  function keepOpen(old, fresh) {
    const before = old.querySelectorAll("details");
    const after = fresh.querySelectorAll("details");
    const shared = Math.min(before.length, after.length);
    for (let n = 0; n < shared; n++) after[n].open = before[n].open;
    if (old.matches("details") && fresh.matches("details")) fresh.open = old.open;
  }

  function merge(region, fresh) {
    const spare = Map.groupBy(region.children, (child) => served.get(child));
    const wanted = [...fresh.children].map((child) => {
      const same = spare.get(child.outerHTML)?.shift();
      if (same) return same;
      served.set(child, child.outerHTML);
      const old = child.id && document.getElementById(child.id);
      if (old) keepOpen(old, child);
      return child;
    });
    for (const child of [...region.children]) if (!wanted.includes(child)) child.remove();
    wanted.forEach((child, n) => {
      if (region.children[n] !== child) region.insertBefore(child, region.children[n] ?? null);
    });
  }

  function update(page) {
    const root = document.documentElement;
    const height = root.scrollHeight;
    const atEnd = height - scrollY - innerHeight < 80;
    for (const fresh of regions(page)) {
      const region = document.getElementById(fresh.id);
      if (region) merge(region, fresh);
    }
    const follows = atEnd && document.querySelector('[data-live="follow"]');
    if (follows && root.scrollHeight !== height) scrollTo(0, root.scrollHeight);
  }

  function say(text, isWell) {
    if (badge.textContent !== text) badge.textContent = text;
    badge.classList.toggle("in_progress", isWell);
    badge.hidden = false;
  }

  // Returns how long to wait before asking again, or nothing if the page is no longer live.
  async function ask(wait) {
    const address = new URL(poll, location);
    address.searchParams.set("seen", stamp);
    const reply = await fetch(address).catch(() => null);
    const text = await reply?.text().catch(() => null);
    if (!reply?.ok || text === null) {
      say(reply?.status === 404 ? "No longer stored" : "Not updating; trying again", false);
      return LATE;
    }
    say("Live", true);
    if (reply.status === 204) return Math.min(wait * 1.1, LATE);
    if (reply.redirected) return location.reload();
    const page = new DOMParser().parseFromString(text, "text/html");
    update(page);
    const next = page.querySelector(".live");
    if (!next) return badge.remove();
    ({ stamp, poll } = next.dataset);
    return SOON;
  }

  async function watch() {
    for (let wait = SOON; wait; wait = document.hidden ? SOON : await ask(wait)) {
      await new Promise((resolve) => setTimeout(resolve, wait));
    }
  }

  for (const region of regions(document)) {
    for (const child of region.children) served.set(child, child.outerHTML);
  }
  say("Live", true);
  watch();
})();
