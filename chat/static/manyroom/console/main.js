// The console's entry point. It connects the session list and the conversation to the URL.

import { newId } from "../lib/network.js";
import { ignoreRepeatedPresses } from "../lib/repeats.js";
import { Conversation } from "./conversation.js";
import { showForm } from "./dialogs.js";
import { byId, focusComposer } from "./elements.js";
import { notifyOfNews } from "./notifications.js";
import { QueueFeed } from "./queue-feed.js";
import { SessionList } from "./session-list.js";
import { client } from "./workspace.js";

const feed = new QueueFeed();
const list = new SessionList(feed, { onOpen: navigate });
notifyOfNews(feed, { onOpen: navigate });
const conversation = new Conversation({
  onChange: (session, isDeleted) => list.update(session, isDeleted),
  onActivity: () => list.refresh(),
  onDeleted(session) {
    list.update(session, true);
    navigate("");
  },
});

function showSessionInUrl() {
  const query = new URLSearchParams(location.search);
  const sessionId = query.get("session") || null;
  byId("console").classList.toggle("has-session", sessionId !== null);
  byId("conversation").hidden = sessionId === null;
  byId("welcome").hidden = sessionId !== null;
  list.markOpen(sessionId);
  conversation.show(sessionId, query.get("message"));
  // On a touch screen, focusing the message box would open the keyboard over the transcript.
  if (sessionId && matchMedia("not (pointer: coarse)").matches) focusComposer();
}

function navigate(search) {
  if (search !== location.search) history.pushState(null, "", location.pathname + search);
  showSessionInUrl();
  if (!search) list.focus();
}

async function startSession() {
  let session;
  byId("new-title").value = "";
  const key = newId(); // A request whose response was lost may have created the session.
  const create = async (fields) => {
    session = await client.request("POST", "/sessions", { ...fields, idempotency_key: key });
  };
  if (!(await showForm(byId("new-dialog"), create))) return;
  list.refresh();
  navigate(`?session=${session.id}`);
}

ignoreRepeatedPresses(byId("console"));
for (const button of document.querySelectorAll("[data-new-session]")) button.onclick = startSession;
byId("back").onclick = () => navigate("");
addEventListener("popstate", showSessionInUrl);
// The admin site hides the page until its theme is set, and a hidden element cannot be focused.
if (document.documentElement.hasAttribute("x-cloak")) {
  document.addEventListener("alpine:initialized", showSessionInUrl);
} else {
  showSessionInUrl();
}
