// Keeps the reader's place among the messages in the address, so that a reload, Back or a shared
// link returns to it, even after newer messages have come. A long conversation opens at its end.

(() => {
  const transcript = document.querySelector(".transcript");
  const bar = document.getElementById("place");
  const root = document.documentElement;
  const all = () => [...transcript.querySelectorAll(".message[id]")];
  const numberOf = (message) => Number(message.id.slice(1));

  function goToPlace() {
    const query = new URLSearchParams(location.search);
    const named = location.hash && document.getElementById(location.hash.slice(1));
    const marked = transcript.querySelector(".marked");
    const [first] = all();
    if (named || marked) (named || marked).scrollIntoView();
    else if (query.has("from")) return;
    else if (first && numberOf(first) > 1) document.getElementById("end").scrollIntoView();
  }

  function notePlace() {
    const messages = all();
    const edge = bar.getBoundingClientRect().bottom + 16;
    const top = messages.find((message) => message.getBoundingClientRect().bottom > edge);
    if (!top) return;
    const address = new URL(location);
    for (const name of ["from", "to", "since"]) address.searchParams.delete(name);
    const isAtEnd = root.scrollHeight - scrollY - innerHeight < 80;
    if (isAtEnd && transcript.dataset.newest === "1" && !address.searchParams.has("at")) {
      address.hash = "end";
    } else {
      // A live page may hold more messages than the one page that a reload brings. That page must
      // have the topmost message in view, and a few after it.
      const earliest = numberOf(top) - (transcript.dataset.pageSize - 5);
      address.searchParams.set("from", Math.max(numberOf(messages[0]), earliest));
      address.hash = scrollY ? top.id : "";
    }
    history.replaceState(null, "", address);
  }

  let timer;
  history.scrollRestoration = "manual";
  goToPlace();
  addEventListener("scroll", () => {
    clearTimeout(timer);
    timer = setTimeout(notePlace, 150);
  });
})();
