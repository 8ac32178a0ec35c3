// Joins the list and the conversation. The address says which session is open.

import { Conversation } from "./conversation.js";
import { ask } from "./dialogs.js";
import { byId } from "./elements.js";
import { SessionList } from "./session-list.js";
import { client } from "./workspace.js";

const list = new SessionList({ onOpen: go });
const conversation = new Conversation({
  onChange: (session, isGone) => list.update(session, isGone),
  onActivity: () => list.refresh(),
  onDeleted(session) {
    list.update(session, true);
    go("");
  },
});

function showAddress() {
  const query = new URLSearchParams(location.search);
  const sessionId = query.get("session") || null;
  byId("console").classList.toggle("has-session", sessionId !== null);
  byId("conversation").hidden = sessionId === null;
  byId("welcome").hidden = sessionId !== null;
  list.markOpen(sessionId);
  conversation.show(sessionId, query.get("message"));
  // On a touch screen, focus would raise the keyboard over the transcript.
  if (sessionId && matchMedia("not (pointer: coarse)").matches) byId("text").focus();
}

function go(search) {
  if (search !== location.search) history.pushState(null, "", location.pathname + search);
  showAddress();
  if (!search) document.querySelector("[data-new-session]").focus();
}

async function startSession() {
  let session;
  byId("new-title").value = "";
  const create = async (fields) => (session = await client.request("POST", "/sessions", fields));
  if (!(await ask(byId("new-dialog"), create))) return;
  list.refresh();
  go(`?session=${session.id}`);
}

for (const button of document.querySelectorAll("[data-new-session]")) button.onclick = startSession;
byId("back").onclick = () => go("");
addEventListener("popstate", showAddress);
// The admin site keeps the page hidden, and so out of focus's reach, until its theme is set.
if (document.documentElement.hasAttribute("x-cloak")) {
  document.addEventListener("alpine:initialized", showAddress);
} else {
  showAddress();
}
