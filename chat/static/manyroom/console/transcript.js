// The console's scrolling list of turns.

import { AutoScroll } from "../lib/chat-ui.js";
import { setChildren } from "../lib/dom.js";
import { alertOnError } from "./alerts.js";
import { noteView } from "./annotations.js";
import { byId } from "./elements.js";
import { awaitsAttempt, failureText, TurnView } from "./turn.js";
import { isBotPaused, setup } from "./workspace.js";

const MAX_PAGES_TO_SEARCH = 20;

export class Transcript {
  #scroller = byId("transcript");
  #views = new Map();
  #noteViews = new Map();
  #handlers;
  #live;
  #autoScroll = new AutoScroll(this.#scroller, {
    content: byId("turns"),
    onScroll: (enabled) => (byId("latest").hidden = enabled),
  });
  #lastActiveId = null;
  #endedIds = null;

  constructor(handlers) {
    this.#handlers = handlers;
    byId("older").onclick = () =>
      alertOnError("The earlier messages could not be loaded.", () => this.#loadOlder());
    byId("latest").onclick = () => this.scrollToEnd();
  }

  show(live) {
    this.#live = live;
    this.#lastActiveId = this.#endedIds = null;
    this.#views.clear();
    this.scrollToEnd();
  }

  render(readOnly, { notes, ratings }) {
    const { turns, busy, activeAttemptId, hasOlder, session } = this.#live;
    const activeIndex = turns.findIndex((turn) => turn.id === activeAttemptId);
    const views = new Map();
    turns.forEach((turn, index) => {
      const view = this.#views.get(turn.id) ?? new TurnView(session.id, turn.id, this.#handlers);
      const isAfterActive = activeIndex >= 0 && index > activeIndex;
      const waiting = isAfterActive && awaitsAttempt(turn);
      const active = index === activeIndex;
      const isPaused = isBotPaused(session);
      view.update(turn, { active, busy, waiting, isPaused, ratings, readOnly: readOnly || setup.readOnly });
      views.set(turn.id, view);
    });
    this.#views = views;
    setChildren(byId("turns"), this.#withNotes(turns, notes, readOnly || setup.readOnly));
    byId("older").hidden = !hasOlder;
    byId("no-messages").hidden = !session || readOnly || hasOlder || turns.length + notes.length > 0;
    if (session) this.#announce(turns, activeAttemptId);
  }

  scrollToEnd() {
    this.#autoScroll.scrollToEnd();
  }

  /** Load pages until a message appears, and highlight it. Return false if it is not found. */
  async reveal(messageId) {
    const live = this.#live;
    for (let page = 0; page < MAX_PAGES_TO_SEARCH && !live.messages.has(messageId); page++) {
      await live.loadOlder();
    }
    await new Promise(requestAnimationFrame);
    if (live !== this.#live) return true;
    const found = byId(`message-${messageId}`);
    if (!found) return false;
    this.#scroller.querySelector(".found")?.classList.remove("found");
    found.classList.add("found");
    this.#autoScroll.enabled = false;
    found.scrollIntoView({ block: "center" });
    this.#autoScroll.checkPosition();
    return true;
  }

  /** Return the turns' elements, with each note before the first turn that began after it. */
  #withNotes(turns, notes, readOnly) {
    const times = turns.map(({ messages, attempt }) => Date.parse((messages[0] ?? attempt).created_at));
    const groups = [...turns.map(({ id }) => [this.#views.get(id).root]), [null]];
    const views = new Map();
    for (const note of notes) {
      const next = times.findIndex((time) => time > Date.parse(note.created_at));
      if (next === 0 && this.#live.hasOlder) continue; // It belongs to a page that is not loaded.
      const key = `${note.id} ${readOnly}`;
      views.set(key, this.#noteViews.get(key) ?? noteView(note, !readOnly && this.#handlers.onDeleteNote));
      groups.at(next).splice(-1, 0, views.get(key));
    }
    this.#noteViews = views;
    return groups.flat();
  }

  async #loadOlder() {
    const scroller = this.#scroller;
    const anchor = byId("turns").firstElementChild;
    this.#autoScroll.enabled = false;
    await this.#live.loadOlder();
    const before = anchor?.getBoundingClientRect().bottom;
    await new Promise(requestAnimationFrame);
    if (anchor?.isConnected) scroller.scrollTop += anchor.getBoundingClientRect().bottom - before;
    if (byId("older").hidden) scroller.focus();
    this.#autoScroll.checkPosition();
  }

  /** Announce a reply to screen readers once, when it ends, even if it was never seen active. */
  #announce(turns, activeAttemptId) {
    const ended = turns.filter((turn) => turn.attempt?.finished_at);
    const last = ended.at(-1);
    if (last && this.#endedIds && !this.#endedIds.has(last.id)) {
      const reply = this.#views.get(last.id).root.querySelector(".reply");
      byId("announcer").textContent = failureText(last) || reply?.textContent;
    } else if (activeAttemptId && activeAttemptId !== this.#lastActiveId) {
      byId("announcer").textContent = "Answering";
    }
    this.#lastActiveId = activeAttemptId;
    this.#endedIds = new Set(ended.map((turn) => turn.id));
  }
}
