// The workspace that the page was served for.

import { Manyroom } from "../client.js";

export const setup = JSON.parse(document.getElementById("setup").textContent);
export const client = new Manyroom(setup);

export function titleOf(session) {
  return session.title || (session.chat ? `Chat ${session.chat.id}` : "Untitled session");
}

/** The name of the bot or pipeline that answers in a session. */
export function answererOf(session) {
  if (session.bot) return setup.bots[session.bot] ?? "Bot";
  return session.pipeline ? (setup.pipelines[session.pipeline] ?? "Pipeline") : "Deleted pipeline";
}

export function explain(error) {
  const loginChanged = error.status === 401 || error.message.startsWith("CSRF");
  return loginChanged ? "Your login has ended. Reload the page to go on." : error.message;
}
