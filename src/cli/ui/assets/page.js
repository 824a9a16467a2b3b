// @ts-check
// Keeps the page up to date from the server's stream, and says so when it cannot.
"use strict";

/** @typedef {{title?: string, frame?: string, main?: string | null}} Update */

/** The server sends something every second. */
const SILENCE_MS = 5000;
const RETRY_MS = 1000;
const STALE = "Stale · ";

/** @type {EventSource | undefined} */
let stream;
/** @type {number | undefined} */
let watchdog;
/** @type {Date} */
let heardAt = new Date();

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * What tells a node from its siblings. A link is never turned into another, since it may have the focus.
 * @type {(node: Node) => string}
 */
const keyOf = (node) =>
  node instanceof Element
    ? `${node.nodeName} ${node.id || node.getAttribute("data-key") || node.getAttribute("href") || ""}`
    : node.nodeName;

/**
 * Makes the children of `old` like those of `wanted`, and keeps each node that it can, with its focus, its scroll
 * position and what has been typed into it.
 * @type {(old: Node, wanted: Node) => void}
 */
function morph(old, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  old.childNodes.forEach((node) => spare.set(keyOf(node), [...(spare.get(keyOf(node)) ?? []), node]));
  const kept = [...wanted.childNodes].map((node) => {
    const same = spare.get(keyOf(node))?.shift();
    return same ? renewed(same, node) : node;
  });
  spare.forEach((nodes) => nodes.forEach((node) => node.remove()));
  /** @type {ChildNode | null} */
  let next = old.firstChild;
  for (const node of kept) {
    if (node === next) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

/** @type {(old: ChildNode, wanted: ChildNode) => ChildNode} */
function renewed(old, wanted) {
  if (old.isEqualNode(wanted)) return old;
  if (old instanceof Element && wanted instanceof Element) {
    for (const { name } of [...old.attributes]) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of wanted.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    morph(old, wanted);
  } else {
    old.nodeValue = wanted.nodeValue;
  }
  return old;
}

/** @type {(update: Update) => void} */
function show({ title, frame, main }) {
  const focused = document.activeElement;
  for (const [id, html] of Object.entries({ frame, main })) {
    if (typeof html !== "string") continue;
    const template = document.createElement("template");
    template.innerHTML = html;
    morph(byId(id), template.content);
  }
  // A row that has moved has lost the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    (focused.isConnected ? focused : byId("main")).focus({ preventScroll: true });
  }
  document.title = title ?? document.title;
}

/**
 * The next update, which is whole, undoes all of this.
 * @type {() => void}
 */
function showCut() {
  document.documentElement.classList.remove("connected");
  if (document.getElementById("cut")) return;
  const banner = Object.assign(document.createElement("p"), { id: "cut", className: "banner", role: "alert" });
  const lead = Object.assign(document.createElement("b"), { textContent: "This page is stale. " });
  const words = document.createElement("span");
  words.append(
    lead,
    `It has not heard from plimsoll ui since ${heardAt.toLocaleTimeString()}, and keeps trying. `,
    "If that was restarted, open the new URL that it printed.",
  );
  banner.append(words);
  byId("bar").after(banner);
  document.querySelectorAll("[data-when-cut]").forEach((it) => (it.textContent = it.getAttribute("data-when-cut")));
  document.title = STALE + document.title.replace(STALE, "");
}

/** @type {() => void} */
function disconnect() {
  stream?.close();
  clearTimeout(watchdog);
}

/** @type {() => void} */
function lose() {
  disconnect();
  showCut();
  watchdog = setTimeout(connect, RETRY_MS);
}

/**
 * A browser has six connections for all its tabs, so a hidden one keeps none.
 * @type {() => void}
 */
function connect() {
  disconnect();
  if (document.hidden) {
    document.title = document.title.replace(/^\(\d+\) /, "");
    return;
  }
  if (Date.now() - heardAt.getTime() > SILENCE_MS) showCut();
  stream = new EventSource(`/stream?${new URLSearchParams({ of: location.pathname + location.search })}`);
  watchdog = setTimeout(lose, SILENCE_MS);
  stream.onerror = lose;
  stream.onmessage = (/** @type {MessageEvent<string>} */ event) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(lose, SILENCE_MS);
    heardAt = new Date();
    document.documentElement.classList.add("connected");
    show(JSON.parse(event.data));
  };
}

// A preview may have to fetch and render first.
document.addEventListener("click", (/** @type {MouseEvent} */ event) => {
  const isPlain = !event.ctrlKey && !event.metaKey && !event.shiftKey;
  if (!isPlain || !(event.target instanceof Element) || !event.target.closest("[data-confirm]")) return;
  const textContent = "Working out what it would delete…";
  const words = { id: "working", className: "toast", role: "status", textContent };
  document.getElementById("working")?.remove();
  document.body.append(Object.assign(document.createElement("p"), words));
});

document.addEventListener("keydown", (/** @type {KeyboardEvent} */ event) => {
  const search = document.getElementById("search");
  if (event.key !== "/" || !search || event.target === search || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
});

/** @type {URL} */
const address = new URL(location.href);
["token", "done"].forEach((name) => address.searchParams.delete(name));
history.replaceState(null, "", address);

document.addEventListener("visibilitychange", connect);
addEventListener("pageshow", () => {
  document.getElementById("working")?.remove();
  connect();
});
// Firefox ends the stream with an error as soon as a link is followed, and the person may still stay.
addEventListener("beforeunload", () => {
  disconnect();
  watchdog = setTimeout(connect, RETRY_MS);
});
