// The current workspace: its settings from the page, its API client, and its display texts.

import { Manyroom } from "../client.js";

export const setup = JSON.parse(document.getElementById("setup").textContent);
export const client = new Manyroom(setup);

export function titleOf(session) {
  return session.title || (session.chat ? `Chat ${session.chat.id}` : "Untitled session");
}

/** Return the name of the bot or pipeline that answers in a session. */
export function responderName(session) {
  if (session.bot) return setup.bots[session.bot] ?? "Bot";
  return session.pipeline ? (setup.pipelines[session.pipeline] ?? "Pipeline") : "Deleted pipeline";
}

export const isBotPaused = (session) => Boolean(session.taken_over_by) || session.handling === "waiting";

export const isColleagues = ({ assignee }) => Boolean(assignee) && assignee !== setup.userId;

export function errorMessage(error) {
  const loginChanged = error.status === 401 || error.message.startsWith("CSRF");
  return loginChanged ? "Your login has expired. Reload the page to continue." : error.message;
}
