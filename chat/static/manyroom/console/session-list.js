// The list of sessions, and the search over their titles and messages.

import { byId, element, icon, setChildren, timestamp } from "./elements.js";
import { answererOf, client, explain, titleOf } from "./workspace.js";

const PAGE = 30;
const TYPING_PAUSE_MS = 250;
const REFRESH_MS = 15_000;

function sessionLink(session) {
  const count = session.message_count === 1 ? "1 message" : `${session.message_count} messages`;
  const details = [answererOf(session), session.status === "archived" ? "archived" : count];
  return element(
    "a",
    { href: `?session=${session.id}` },
    element("strong", { dir: "auto" }, titleOf(session)),
    timestamp(session.active_at),
    element("small", {}, session.bot && icon("smart_toy"), details.join(" · ")),
  );
}

function messageLink(message, words) {
  const [word] = words.split(/\s+/);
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

/** One paged list from the API. */
class Listing {
  root = element("section");
  rows = [];
  pages = 0;
  #list = element("ul");
  #items = new Map();
  #more = element("button", {
    type: "button",
    className: "button",
    onclick: () => this.#loadMore(),
  });
  #request = 0;
  #next = null;
  #problem = "";

  constructor({ path, query, heading, whenEmpty, linkTo, onRender }) {
    const search = new URLSearchParams({ ...query, order: "newest", limit: PAGE });
    Object.assign(this, { first: `${path}?${search}`, whenEmpty, linkTo, onRender });
    this.heading = heading && element("h2", {}, heading);
    this.load();
  }

  /** The first page replaces the rows, and a later one adds to them. */
  async load(path = this.first) {
    const request = ++this.#request;
    try {
      const { results, next } = await client.request("GET", path);
      if (request !== this.#request) return;
      const kept = path === this.first ? [] : this.rows;
      this.pages = path === this.first ? 1 : this.pages + 1;
      this.rows = [...kept, ...results.filter((row) => !kept.some(({ id }) => id === row.id))];
      [this.#next, this.#problem] = [next, ""];
    } catch (error) {
      if (request !== this.#request) return;
      this.#problem = explain(error);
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
    setChildren(this.#list, [...this.#items.values()]);
    const note = this.#problem || (this.pages && !this.rows.length && this.whenEmpty);
    this.#more.textContent = this.#problem ? "Try again" : "Show more";
    setChildren(this.root, [
      this.heading,
      this.#list,
      note && element("p", { className: "note", role: "status" }, note),
      (this.#next || this.#problem) && this.#more,
    ]);
    this.onRender();
  }

  async #loadMore() {
    const count = this.#next ? this.rows.length : 0;
    await this.load(this.#next ?? this.first);
    this.#list.children[count]?.firstChild.focus();
  }
}

export class SessionList {
  #sessions;
  #openId = null;
  #noted = "";

  constructor({ onOpen }) {
    let typing;
    byId("search").oninput = () => {
      clearTimeout(typing);
      typing = setTimeout(() => this.#rebuild(), TYPING_PAUSE_MS);
    };
    byId("status-filter").onchange = () => this.#rebuild();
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
    setInterval(() => !document.hidden && this.#sessions.pages < 2 && this.refresh(), REFRESH_MS);
    this.#rebuild();
  }

  refresh() {
    this.#sessions.load();
  }

  markOpen(sessionId = this.#openId) {
    this.#openId = sessionId;
    const links = this.#links();
    const open = links.find((link) => link.search === `?session=${sessionId}`);
    for (const link of links) {
      link.ariaCurrent = link === open ? "page" : null;
      // One tab stop for the whole list. The arrow keys move inside it.
      link.tabIndex = link === (open ?? links[0]) ? 0 : -1;
    }
  }

  /** Show what the open session has learnt about itself. */
  update(session, isGone) {
    const noted = JSON.stringify([session, isGone]);
    if (noted === this.#noted) return;
    this.#noted = noted;
    const { title, status, message_count } = session;
    const fresh = (row) => (isGone ? [] : { ...row, title, status, message_count });
    const listing = this.#sessions;
    listing.rows = listing.rows.flatMap((row) => (row.id === session.id ? fresh(row) : row));
    listing.render();
  }

  #links() {
    return [...byId("session-list").querySelectorAll("a")];
  }

  #rebuild() {
    const words = byId("search").value.trim();
    const status = byId("status-filter").querySelector(":checked").value;
    const onRender = () => this.markOpen();
    const nothing = status === "active" ? "No sessions yet." : "No archived sessions.";
    this.#sessions = new Listing({
      path: "/sessions",
      query: { sort: "activity", ...(words ? { title: words } : { status }) },
      heading: words && "Titles",
      whenEmpty: words ? "No title matches." : nothing,
      linkTo: sessionLink,
      onRender,
    });
    const messages =
      words &&
      new Listing({
        path: "/messages",
        query: { q: words },
        heading: "Messages",
        whenEmpty: "No message matches.",
        linkTo: (message) => messageLink(message, words),
        onRender,
      });
    byId("status-filter").hidden = Boolean(words);
    setChildren(byId("session-list"), [this.#sessions.root, messages.root]);
  }
}
