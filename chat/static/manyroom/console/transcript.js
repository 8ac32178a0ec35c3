// The scrolling list of turns. It follows the newest text until the reader scrolls away.

import { reporting } from "./alerts.js";
import { byId, setChildren } from "./elements.js";
import { shortfallOf, TurnView } from "./turn.js";
import { setup } from "./workspace.js";

const NEAR_END_PIXELS = 40;
const MOST_PAGES_TO_SEEK = 20;

function isInLine({ messages: [first] }) {
  return !first.unanswered && (first.role === "user" || Boolean(first.envelope));
}

export class Transcript {
  #scroller = byId("transcript");
  #views = new Map();
  #handlers;
  #live;
  #following = true;
  #lastTop = 0;
  #watchedId = null;
  #endedIds = null;

  constructor(handlers) {
    this.#handlers = handlers;
    this.#scroller.onscroll = () => this.#noteScroll();
    byId("older").onclick = () => reporting("They could not be loaded.", () => this.#loadOlder());
    byId("latest").onclick = () => this.follow();
    // Images load late, and the composer grows.
    const resizes = new ResizeObserver(() => this.#following && this.follow());
    resizes.observe(this.#scroller);
    resizes.observe(byId("turns"));
  }

  show(live) {
    this.#live = live;
    this.#watchedId = this.#endedIds = null;
    this.#views.clear();
    this.follow();
  }

  render(readOnly) {
    const { turns, busy, activeAttemptId, hasOlder, session } = this.#live;
    const activeIndex = turns.findIndex((turn) => turn.id === activeAttemptId);
    const views = new Map();
    turns.forEach((turn, index) => {
      const view = this.#views.get(turn.id) ?? new TurnView(session.id, turn.id, this.#handlers);
      const isBehind = activeIndex >= 0 && index > activeIndex;
      const waiting = isBehind && !turn.attempt && isInLine(turn);
      const active = index === activeIndex;
      view.update(turn, { active, busy, waiting, readOnly: readOnly || setup.readOnly });
      views.set(turn.id, view);
    });
    this.#views = views;
    setChildren(
      byId("turns"),
      [...views.values()].map((view) => view.root),
    );
    byId("older").hidden = !hasOlder;
    byId("no-messages").hidden = !session || readOnly || hasOlder || turns.length > 0;
    if (session) this.#announceEnding(turns, activeAttemptId);
  }

  follow() {
    this.#following = true;
    byId("latest").hidden = true;
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#lastTop = this.#scroller.scrollTop;
  }

  /** Page back to a message and mark it. False if it is gone, or too far back. */
  async reveal(messageId) {
    const live = this.#live;
    for (let page = 0; page < MOST_PAGES_TO_SEEK && !live.messages.has(messageId); page++) {
      await live.loadOlder();
    }
    await new Promise(requestAnimationFrame);
    if (live !== this.#live) return true;
    const found = byId(`message-${messageId}`);
    if (!found) return false;
    this.#scroller.querySelector(".found")?.classList.remove("found");
    found.classList.add("found");
    this.#following = false;
    found.scrollIntoView({ block: "center" });
    this.#noteScroll();
    return true;
  }

  async #loadOlder() {
    const scroller = this.#scroller;
    const anchor = byId("turns").firstElementChild;
    this.#following = false;
    await this.#live.loadOlder();
    const before = anchor?.getBoundingClientRect().bottom;
    await new Promise(requestAnimationFrame);
    if (anchor?.isConnected) scroller.scrollTop += anchor.getBoundingClientRect().bottom - before;
    if (byId("older").hidden) scroller.focus();
    this.#noteScroll();
  }

  #noteScroll() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    if (scrollHeight - scrollTop - clientHeight < NEAR_END_PIXELS) this.#following = true;
    else if (scrollTop < this.#lastTop) this.#following = false;
    this.#lastTop = scrollTop;
    byId("latest").hidden = this.#following;
  }

  /** A screen reader hears a reply once, when it is whole, however quickly it came. */
  #announceEnding(turns, activeAttemptId) {
    const ended = turns.filter((turn) => turn.attempt?.finished_at);
    const last = ended.at(-1);
    if (last && this.#endedIds && !this.#endedIds.has(last.id)) {
      const reply = this.#views.get(last.id).root.querySelector(".reply");
      byId("announcer").textContent = shortfallOf(last) || reply?.textContent;
    } else if (activeAttemptId && activeAttemptId !== this.#watchedId) {
      byId("announcer").textContent = "Answering";
    }
    this.#watchedId = activeAttemptId;
    this.#endedIds = new Set(ended.map((turn) => turn.id));
  }
}
