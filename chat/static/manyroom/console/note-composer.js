// The box for private notes. It shares no text with the message box, so a note cannot be sent as one.

import { fitHeight, sendOnEnter } from "../lib/chat-ui.js";
import { clearAlert, showAlert } from "./alerts.js";
import { byId, focusComposer } from "./elements.js";
import { UnsentMessage } from "./unsent.js";
import { client, errorMessage } from "./workspace.js";

const draftKey = (sessionId) => `${sessionId}.note`;

export class NoteComposer {
  #textarea = byId("note-text");
  #drafts = new Map();
  #sessionId;
  #onSaved;

  constructor({ onSaved }) {
    this.#onSaved = onSaved;
    for (const button of byId("modes").children) {
      button.onclick = () => {
        this.#draft.isShown = button.value === "note";
        this.#render();
        focusComposer();
      };
    }
    byId("note-form").onsubmit = (event) => {
      event.preventDefault();
      this.#textarea.focus();
      this.#save();
    };
    this.#textarea.oninput = () => {
      this.#draft.change({ text: this.#textarea.value });
      this.#render();
    };
    sendOnEnter(this.#textarea, () => this.#save());
  }

  get #draft() {
    return this.#drafts.get(this.#sessionId);
  }

  show(sessionId) {
    this.#sessionId = sessionId;
    if (!this.#draft) {
      const draft = new UnsentMessage(draftKey(sessionId));
      this.#drafts.set(sessionId, Object.assign(draft, { isShown: !draft.isEmpty }));
    }
    this.#render();
  }

  discard(sessionId) {
    this.#drafts.delete(sessionId);
    UnsentMessage.discard(draftKey(sessionId));
  }

  async #save() {
    const [sessionId, draft] = [this.#sessionId, this.#draft];
    const { text } = draft;
    if (draft.isEmpty || draft.sending) return;
    clearAlert();
    draft.sending = true;
    this.#render();
    try {
      await client.request("POST", `/sessions/${sessionId}/notes`, { text, id: draft.idFor(text, [], []) });
      draft.clearSent(text, []);
      this.#onSaved();
    } catch (error) {
      const outcome = error.status === 0 ? "may not have been" : "was not";
      showAlert(`Your note ${outcome} saved. ${errorMessage(error)}`);
    }
    draft.sending = false;
    if (this.#draft) this.#render();
  }

  #render() {
    const { text, isShown, isEmpty, sending } = this.#draft;
    const mode = isShown ? "note" : "message";
    byId("conversation").dataset.mode = mode;
    for (const button of byId("modes").children) button.ariaPressed = String(button.value === mode);
    if (this.#textarea.value !== text) this.#textarea.value = text;
    if (isShown) fitHeight(this.#textarea);
    else fitHeight(byId("text"));
    byId("save-note").disabled = isEmpty || sending;
  }
}
