// The queues of sessions, and the search over their titles and messages.

import { element, setChildren, setText } from "../lib/dom.js";
import { byId, icon, timestamp } from "./elements.js";
import { setServerTime, waitingTime } from "./waiting-time.js";
import { client, errorMessage, responderName, setup, titleOf } from "./workspace.js";

const PAGE_SIZE = 30;
const SEARCH_DEBOUNCE_MS = 250;
// A version does not cover everything, such as what the user has read in another tab.
const REFRESH_MS = 30_000;
const QUEUE_KEY = "manyroom.queue";
const EMPTY_TEXTS = {
  waiting: "Nobody is waiting.",
  mine: "No session is assigned to you.",
  all: "No sessions yet.",
  approvals: "No tool call awaits approval.",
  archived: "No archived sessions.",
};

function handlerOf({ handling, assignee, assignee_name: name, taken_over_by: shownName }) {
  if (handling === "human") return assignee === setup.userId ? "with you" : `with ${name ?? shownName}`;
  return handling !== "bot" && handling;
}

function sessionLink(session) {
  const count = session.message_count === 1 ? "1 message" : `${session.message_count} messages`;
  const details = [responderName(session), session.status === "archived" ? "archived" : handlerOf(session) || count];
  const isUnread = Boolean(session.unread_position);
  return element(
    "a",
    { href: `?session=${session.id}` },
    isUnread && element("span", { className: "visually-hidden" }, "Unread: "),
    element("strong", { dir: "auto", className: isUnread ? "unread" : "" }, titleOf(session)),
    session.waiting_since ? waitingTime(session.waiting_since) : timestamp(session.active_at),
    session.handoff_reason && element("small", { className: "reason", dir: "auto" }, session.handoff_reason),
    element("small", {}, session.bot && icon("smart_toy"), details.join(" · ")),
    session.awaits_approval && element("small", {}, element("b", {}, "Awaits approval")),
  );
}

function messageLink(message, searchText) {
  const [word] = searchText.split(/\s+/);
  const at = Math.max(0, message.text.toLowerCase().indexOf(word.toLowerCase()));
  const [start, end] = [Math.max(0, at - 30), at + word.length];
  return element(
    "a",
    { href: `?session=${message.session_id}&message=${message.id}` },
    element(
      "span",
      { className: "excerpt", dir: "auto" },
      (start ? "…" : "") + message.text.slice(start, at),
      element("mark", {}, message.text.slice(at, end)),
      message.text.slice(end, end + 120),
    ),
    timestamp(message.created_at),
  );
}

/** A paginated list from the API, with a button that loads the next page. */
class PagedList {
  root = element("section");
  rows = [];
  loadedAt = 0;
  #pages = 1;
  #isLoaded = false;
  #list = element("ul");
  #items = new Map();
  #more = element("button", {
    type: "button",
    className: "button",
    onclick: () => this.#loadMore(),
  });
  #latestRequest = 0;
  #next = null;
  #error = "";

  constructor({ path, query, heading, emptyText, linkTo, onRender }) {
    const search = new URLSearchParams({ ...query, limit: PAGE_SIZE });
    Object.assign(this, { first: `${path}?${search}`, emptyText, linkTo, onRender });
    this.heading = heading && element("h2", {}, heading);
    this.load();
  }

  /** Read the pages that are shown again, and replace the rows. */
  async load() {
    const request = ++this.#latestRequest;
    this.loadedAt = Date.now();
    try {
      const rows = new Map();
      let next = this.first;
      for (let page = 0; next && page < this.#pages; page++) {
        const response = await client.request("GET", next);
        if (request !== this.#latestRequest) return;
        for (const row of response.results) rows.set(row.id, row);
        next = response.next;
      }
      [this.rows, this.#next, this.#error, this.#isLoaded] = [[...rows.values()], next, "", true];
    } catch (error) {
      if (request !== this.#latestRequest) return;
      this.#error = errorMessage(error);
      this.loadedAt = 0;
    }
    this.render();
  }

  render() {
    const items = this.rows.map((row) => {
      const link = this.linkTo(row);
      const item = this.#items.get(row.id) ?? element("li", {}, link);
      const shown = item.firstChild;
      if (shown.innerHTML !== link.innerHTML) shown.replaceChildren(...link.childNodes);
      return [row.id, item];
    });
    this.#items = new Map(items);
    const focused = this.#list.contains(document.activeElement) && document.activeElement;
    setChildren(this.#list, [...this.#items.values()]);
    if (focused) focused.focus({ preventScroll: true }); // A row that moves loses the focus.
    const note = this.#error || (this.#isLoaded && !this.rows.length && this.emptyText);
    this.#more.textContent = this.#error ? "Try again" : "Show more";
    setChildren(this.root, [
      this.heading,
      this.#list,
      note && element("p", { className: "note", role: "status" }, note),
      (this.#next || this.#error) && this.#more,
    ]);
    this.onRender();
  }

  async #loadMore() {
    const count = this.#next ? this.rows.length : 0;
    if (!this.#error) this.#pages++;
    await this.load();
    this.#list.children[count]?.firstChild.focus();
  }
}

export class SessionList {
  #sessions;
  #openId = null;
  #lastState = "";
  #feed;
  #version;
  #hasSummary = false;

  constructor(feed, { onOpen }) {
    this.#feed = feed;
    feed.addEventListener("change", () => this.#onSummary());
    this.#choose(sessionStorage.getItem(QUEUE_KEY) ?? "all");
    let debounce;
    byId("search").oninput = () => {
      clearTimeout(debounce);
      debounce = setTimeout(() => this.#rebuild(), SEARCH_DEBOUNCE_MS);
    };
    byId("queues").onchange = () => {
      sessionStorage.setItem(QUEUE_KEY, this.#queue);
      this.#rebuild();
    };
    byId("session-list").onclick = (event) => {
      const link = event.target.closest("a");
      if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      onOpen(link.search);
    };
    byId("session-list").onkeydown = (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step) return;
      event.preventDefault();
      const links = this.#links();
      links[links.indexOf(event.target) + step]?.focus();
    };
    this.#rebuild();
  }

  get #queue() {
    return byId("queues").querySelector(":checked").value;
  }

  /** Read the counts and the rows now, because the user has changed something. */
  refresh() {
    this.#sessions.loadedAt = 0;
    this.#feed.refresh();
  }

  focus() {
    (this.#links()[0] ?? byId("search")).focus();
  }

  markOpen(sessionId = this.#openId) {
    this.#openId = sessionId;
    const links = this.#links();
    const open = links.find((link) => link.search === `?session=${sessionId}`);
    for (const link of links) {
      link.ariaCurrent = link === open ? "page" : null;
      // The whole list is one tab stop, and the arrow keys move inside it.
      link.tabIndex = link === (open ?? links[0]) ? 0 : -1;
    }
  }

  /** Update the open session's row from its live state, or remove the row if it was deleted. */
  update(session, isDeleted) {
    const state = JSON.stringify([session, isDeleted]);
    if (state === this.#lastState) return;
    this.#lastState = state;
    const { title, status, message_count } = session;
    const updated = (row) => (isDeleted ? [] : { ...row, title, status, message_count });
    const list = this.#sessions;
    list.rows = list.rows.flatMap((row) => (row.id === session.id ? updated(row) : row));
    list.render();
  }

  #choose(queue) {
    for (const input of byId("queues").querySelectorAll("input")) input.checked = input.value === queue;
  }

  #onSummary() {
    const { summary, error, isStopped } = this.#feed;
    const state = isStopped ? "The queues have stopped." : "The queues may be out of date.";
    setText(byId("feed-problem"), error ? `${state} ${errorMessage(error)}` : "");
    this.#renderCounts(summary);
    if (isStopped) byId("session-list").replaceChildren();
    if (error) return;
    setServerTime(summary.now);
    const isFresh = !this.#hasSummary && !location.search && !sessionStorage.getItem(QUEUE_KEY);
    this.#hasSummary = true;
    if (isFresh && summary.queues.waiting.count) {
      this.#choose("waiting");
      return this.#rebuild();
    }
    if (document.hidden) return;
    const version = summary.queues[this.#queue]?.version ?? null;
    const isStale = version !== this.#version || Date.now() - this.#sessions.loadedAt > REFRESH_MS;
    this.#version = version;
    if (isStale) this.#sessions.load();
  }

  #renderCounts(summary) {
    for (const badge of byId("queues").querySelectorAll(".count")) {
      const { queue } = badge.dataset;
      const count = summary?.queues[queue].count;
      setText(badge, count >= setup.maxCounted ? `${setup.maxCounted - 1}+` : String(count ?? ""));
      const needsAttention = queue === "mine" ? summary?.unread.length : queue !== "all" && count;
      badge.classList.toggle("urgent", Boolean(needsAttention));
    }
  }

  #links() {
    return [...byId("session-list").querySelectorAll("a")];
  }

  #rebuild() {
    const searchText = byId("search").value.trim();
    const queue = this.#queue;
    this.#version = this.#feed.summary?.queues[queue]?.version;
    const onRender = () => this.markOpen();
    this.#sessions = new PagedList({
      path: searchText ? "/sessions" : "/desk/sessions",
      query: searchText ? { sort: "activity", order: "newest", title: searchText } : { queue },
      heading: searchText && "Titles",
      emptyText: searchText ? "No title matches." : EMPTY_TEXTS[queue],
      linkTo: sessionLink,
      onRender,
    });
    const messages =
      searchText &&
      new PagedList({
        path: "/messages",
        query: { q: searchText, order: "newest" },
        heading: "Messages",
        emptyText: "No message matches.",
        linkTo: (message) => messageLink(message, searchText),
        onRender,
      });
    byId("queues").hidden = Boolean(searchText);
    setChildren(byId("session-list"), [this.#sessions.root, messages.root]);
  }
}
