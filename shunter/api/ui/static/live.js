// Keeps a page fresh, follows logs, and adds keyboard shortcuts. Every page works without it.

const REFRESH_MS = 2000;
const LOG_MS = 700;
const LOG_CHARACTERS = 4_000_000;
const FOCUSABLE = "a[href], button, input:not([type=hidden]), [tabindex]";

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function repeat(ms, step) {
  for (;;) {
    await pause(ms);
    if (document.hidden) continue;
    try {
      await step();
      document.getElementById("stale").hidden = true;
    } catch {
      document.getElementById("stale").hidden = false;
    }
  }
}

async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(30_000) });
  if (response.redirected) location.reload(); // The sign-in has expired.
  if (!response.ok || response.redirected) throw new Error(response.statusText);
  return response;
}

let pressed = false;
addEventListener("pointerdown", () => (pressed = true));
for (const end of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(end, () => (pressed = false));

function inUse(region) {
  const selection = getSelection();
  const typing = [...region.querySelectorAll("input:not([type=hidden])")].some((input) => input.value);
  return pressed || typing || (!selection.isCollapsed && region.contains(selection.anchorNode));
}

// What a control does, so that focus never passes to one that does something else.
const purpose = (control) =>
  [control.getAttribute("href"), control.form?.action, control.form?.task?.value, control.value].join();
const alike = (region, control) =>
  [...region.querySelectorAll(FOCUSABLE)].filter((each) => purpose(each) === purpose(control));

function replace(region, fresh) {
  const focused = region.contains(document.activeElement) && document.activeElement;
  const place = focused && alike(region, focused).indexOf(focused);
  const scrolled = [...region.querySelectorAll(".card")].map((card) => [card.scrollLeft, card.scrollTop]);
  region.replaceWith(fresh);
  fresh.querySelectorAll(".card").forEach((card, index) => card.scrollTo(...(scrolled[index] ?? [0, 0])));
  if (focused) alike(fresh, focused)[place]?.focus({ preventScroll: true });
}

// A region with a value in data-live is replaced only when that value changes.
async function refresh() {
  const page = new DOMParser().parseFromString(await (await get(location.href)).text(), "text/html");
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    const same = region.dataset.live ? region.dataset.live === fresh.dataset.live : region.isEqualNode(fresh);
    if (!same && !inUse(region)) replace(region, fresh);
  }
}

function rewind(log) {
  log.replaceChildren();
  log.dataset.next = 0;
  delete log.dataset.done;
}

async function follow(log) {
  for (let more = true; more && !("done" in log.dataset); ) {
    const start = log.dataset.next;
    const page = await (await get(`${log.dataset.log}&start=${start}`)).json();
    if (start !== log.dataset.next) continue;
    if (String(page.delivery) !== log.dataset.delivery) {
      log.dataset.delivery = page.delivery; // It has started, perhaps again on another worker.
      rewind(log);
      continue;
    }
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
    if (page.text) log.append(page.text);
    if (log.textContent.length > LOG_CHARACTERS) {
      log.textContent = `[earlier output is left out here: see shunter logs]\n${log.textContent.slice(-LOG_CHARACTERS / 2)}`;
    }
    if (atEnd && start !== "0") log.scrollTop = log.scrollHeight;
    log.dataset.next = page.next;
    log.toggleAttribute("data-done", page.done);
    more = page.text.length > 50_000;
  }
}

const logs = () => [...document.querySelectorAll("[data-log]")];
for (const log of logs()) log.scrollTop = log.scrollHeight;
if (document.querySelector("[data-live]")) repeat(REFRESH_MS, refresh);
if (document.getElementById("logs")) repeat(LOG_MS, () => Promise.all(logs().map(follow)));

addEventListener("click", ({ target }) => {
  if (!target.matches("[data-rewind]")) return;
  const log = target.closest("section").querySelector("[data-log]");
  rewind(log);
  log.focus();
  target.remove();
});

addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

function step(by) {
  const links = [...document.querySelectorAll("tbody td:first-child > a")];
  const at = links.findIndex((link) => link.closest("tr").contains(document.activeElement));
  links[Math.max(0, at + by)]?.focus();
}

let previousKey;
addEventListener("keydown", (event) => {
  if (event.target.matches("input, textarea") || event.ctrlKey || event.metaKey || event.altKey) return;
  const search = document.querySelector("[type=search]");
  if (previousKey === "g") [...document.querySelectorAll("[data-key]")].find((a) => a.dataset.key === event.key)?.click();
  else if (event.key === "j" || event.key === "k") step(event.key === "j" ? 1 : -1);
  else if (event.key === "/" && search) {
    search.focus();
    event.preventDefault();
  }
  previousKey = event.key;
});
