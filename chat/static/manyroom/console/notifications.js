// Tells the user of new work: a count in the tab's title, and optional browser notifications.

import { setText } from "../lib/dom.js";
import { byId } from "./elements.js";
import { setup } from "./workspace.js";

const STORAGE_KEY = `manyroom.notify.${setup.userId}`;
const UNSUPPORTED = "This browser shows no notifications here. They need HTTPS and a desktop browser.";
const BLOCKED = "Notifications are blocked. Allow them in the browser's settings for this site.";

function isEnabled() {
  return globalThis.Notification?.permission === "granted" && localStorage.getItem(STORAGE_KEY) === "on";
}

function renderButton() {
  byId("notify").ariaPressed = String(isEnabled());
  setText(byId("notify").firstChild, isEnabled() ? "notifications_active" : "notifications_off");
}

async function toggle() {
  let problem = "";
  if (isEnabled()) localStorage.removeItem(STORAGE_KEY);
  else if (!globalThis.Notification || !isSecureContext) problem = UNSUPPORTED;
  else if ((await Notification.requestPermission()) !== "granted") problem = BLOCKED;
  else localStorage.setItem(STORAGE_KEY, "on");
  setText(byId("notify-problem"), problem);
  renderButton();
}

function notify({ tag, heading, session }, onOpen) {
  try {
    // A browser shows only one notification for each tag, however many tabs ask for it.
    const notification = new Notification(heading, { tag, body: session.title });
    notification.onclick = () => {
      focus();
      onOpen(`?session=${session.id}`);
      notification.close();
    };
  } catch {
    setText(byId("notify-problem"), UNSUPPORTED);
  }
}

function newsIn({ arrivals, unread }) {
  const news = (heading, field) => (session) => ({ heading, session, tag: `${session.id} ${session[field]}` });
  return [
    ...arrivals.map(news("A customer is waiting", "waiting_since")),
    ...unread.map(news("New message", "unread_position")),
  ];
}

export function notifyOfNews(feed, { onOpen }) {
  const title = document.title.trim();
  let previous = null;
  byId("notify").onclick = toggle;
  addEventListener("storage", renderButton);
  renderButton();
  feed.addEventListener("change", () => {
    const { summary } = feed;
    const count = summary ? summary.queues.waiting.count + summary.unread.length : 0;
    document.title = count ? `(${count}) ${title}` : title;
    if (!summary || summary === previous) return;
    if (previous && isEnabled()) {
      const known = new Set(newsIn(previous).map(({ tag }) => tag));
      // An old wait joins `arrivals` when a newer one is taken, and is not news.
      const cutoff = previous.queues.waiting.count > previous.arrivals.length && previous.arrivals.at(-1);
      const isOld = ({ waiting_since: since }) => cutoff && Date.parse(since) <= Date.parse(cutoff.waiting_since);
      const watched = document.hasFocus() && new URLSearchParams(location.search).get("session");
      for (const news of newsIn(summary)) {
        if (!known.has(news.tag) && !isOld(news.session) && news.session.id !== watched) notify(news, onOpen);
      }
    }
    previous = summary;
  });
}
