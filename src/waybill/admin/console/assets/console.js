// Every page works without this. It adds the sign-in link, local time, self-updating, date pickers, ticking and keys.
"use strict";

const REFRESH_MS = 3000;

function signInFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  const form = document.querySelector("#sign-in");
  if (!form) return;
  form.elements.token.value = token;
  form.submit();
}

// The server writes every time, so it is told the zone.
function tellZone() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const told = () => document.cookie.split("; ").includes(`waybill_zone=${zone}`);
  if (told()) return;
  document.cookie = `waybill_zone=${zone}; path=/; max-age=31536000; samesite=lax`;
  const shown = document.body.dataset.zone;
  if (told() && shown && shown !== zone) location.reload();
}

// Changes only what differs, so that focus, typing, scrolling and open dialogs are left as they are.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const spare = [...old.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const index = spare.findIndex((node) => node.nodeName === child.nodeName && node.id === child.id);
    if (index < 0) return child;
    const [match] = spare.splice(index, 1);
    morph(match, child);
    return match;
  });
  spare.forEach((node) => node.remove());
  // An element that stays is never moved, which would take its focus away: what is in its way is.
  children.forEach((child, index) => {
    while (child.parentNode === old && child !== old.childNodes[index]) old.append(old.childNodes[index]);
    if (child !== old.childNodes[index]) old.insertBefore(child, old.childNodes[index] ?? null);
  });
}

async function refresh() {
  const reply = await fetch(location.href, {
    headers: { "X-Waybill-Refresh": "1" },
    signal: AbortSignal.timeout(30000),
  });
  if (reply.status === 401) return location.reload();
  if (!reply.ok) throw new Error(`status ${reply.status}`);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const id of ["sections", "page"]) morph(document.getElementById(id), page.getElementById(id));
}

async function keepFresh() {
  while (document.querySelector("[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden) continue;
    document.querySelector("#stale").hidden = await refresh().then(() => true, () => false);
  }
}

function helpWithTicking() {
  const all = document.querySelector("#tick-all");
  if (!all) return;
  const boxes = [...all.form.querySelectorAll("input[name=id]")];
  all.hidden = false;
  all.form.addEventListener("change", ({ target }) => {
    if (target === all) boxes.forEach((box) => (box.checked = all.checked));
    else if (!boxes.includes(target)) return;
    const ticked = boxes.filter((box) => box.checked).length;
    all.checked = ticked === boxes.length;
    all.indeterminate = ticked > 0 && !all.checked;
    all.form.elements.scope.value = "ticked";
    document.querySelector("#ticked").textContent = `Ticked rows (${ticked})`;
  });
}

function offerDatePickers() {
  for (const picker of document.querySelectorAll("input[type=date][data-for]")) {
    const text = picker.form.elements[picker.dataset.for];
    const follow = () => (picker.value = text.value); // a date input ignores what is not a date
    follow();
    picker.parentElement.hidden = false;
    text.addEventListener("input", follow);
    picker.addEventListener("click", () => picker.showPicker());
    picker.addEventListener("change", () => (text.value = picker.value));
  }
}

// Only one of a form's buttons needs a queue. Asking here keeps the ticks, which the server's answer would lose.
function requireQueueToReassign({ target }) {
  const queue = target.closest("button")?.form?.querySelector("select[name=to]");
  if (queue) queue.required = target.value === "reassign";
}

// A key that is held down acts once, or it would go on through the forms that follow.
function pressByKey(event) {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=checkbox]), select, textarea")) return;
  const control = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key);
  if (!control) return;
  event.preventDefault();
  control.matches("input") ? control.select() : control.click();
}

// A second press while the next form loads must not act on this one again.
function submitOnce(event) {
  if (!event.target.matches("#decide")) return;
  if (event.target.dataset.sent) event.preventDefault();
  event.target.dataset.sent = "yes";
}

tellZone();
addEventListener("keydown", pressByKey);
addEventListener("submit", submitOnce);
signInFromLink();
addEventListener("hashchange", signInFromLink);
addEventListener("click", requireQueueToReassign);
helpWithTicking();
offerDatePickers();
keepFresh();
