// The panel beside a bot's session, with the details of the contact who wrote last.

import { element } from "../lib/dom.js";
import { byId, timestamp } from "./elements.js";
import { client, errorMessage, responderName, setup } from "./workspace.js";

// From this width the panel is a column. Below it, the panel covers the conversation.
const WIDE = matchMedia("(min-width: 1360px)");

function lastQuestion(messages) {
  const questions = [...messages.values()].filter(({ role, sender }) => role === "user" && sender);
  return questions.sort((a, b) => a.position - b.position).at(-1);
}

function contactView(contact, session) {
  const facts = [
    ["ID", contact.external_id],
    ["Identity", contact.verified ? "Verified" : "Not verified"],
    ["Bot", responderName(session)],
    ["First seen", timestamp(contact.created_at)],
    ...Object.entries(contact.attributes).map(([name, value]) => [name, String(value)]),
  ];
  const rows = facts.flatMap(([name, value]) => [
    element("dt", {}, name),
    element("dd", { dir: "auto" }, value),
  ]);
  return [
    element("h3", { dir: "auto" }, contact.name || "No name"),
    element("dl", {}, ...rows),
    element("a", { href: `${setup.contactsUrl}${contact.id}/change/` }, "Open the contact"),
  ];
}

export class ContactPanel {
  #isOpen = WIDE.matches;
  #live = null;
  #shownKey;

  constructor() {
    byId("show-contact").onclick = () => this.#toggle(!this.#isOpen);
    byId("close-contact").onclick = () => this.#toggle(false);
    byId("contact").onkeydown = ({ key }) => key === "Escape" && this.#toggle(false);
    WIDE.onchange = () => {
      this.#isOpen = WIDE.matches;
      this.render(this.#live);
    };
  }

  render(live) {
    if (live !== this.#live) {
      this.#isOpen &&= WIDE.matches;
      this.#shownKey = undefined;
      byId("contact-details").replaceChildren();
    }
    this.#live = live;
    const hasContact = Boolean(live?.session?.bot) && !live.error;
    byId("show-contact").hidden = !hasContact;
    byId("show-contact").ariaExpanded = String(this.#isOpen);
    byId("contact").hidden = !hasContact || !this.#isOpen;
    if (!byId("contact").hidden) this.#load(live);
  }

  #toggle(isOpen) {
    this.#isOpen = isOpen;
    this.#shownKey = undefined;
    this.render(this.#live);
    byId(isOpen ? "close-contact" : "show-contact").focus();
  }

  /** Read the contact again after each of their messages, since a message can change it. */
  async #load({ session, messages }) {
    const question = lastQuestion(messages);
    const key = `${session.id} ${question?.id}`;
    if (key === this.#shownKey) return;
    this.#shownKey = key;
    const senderId = question?.sender.id ?? session.chat.id;
    const query = new URLSearchParams({ bot: session.bot, external_id: senderId });
    let views;
    try {
      const [contact] = (await client.request("GET", `/contacts?${query}`)).results;
      views = contact ? contactView(contact, session) : ["No contact has written here yet."];
    } catch (error) {
      views = [`The contact could not be loaded. ${errorMessage(error)}`];
    }
    if (key === this.#shownKey) byId("contact-details").replaceChildren(...views);
  }
}
