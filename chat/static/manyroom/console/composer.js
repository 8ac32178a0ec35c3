// The message being written. Each session has its own, and it is kept until the server has it.

import { newId } from "../client.js";
import { clearAlert, showAlert } from "./alerts.js";
import { byId, element, icon, iconButton, setChildren } from "./elements.js";
import { client, explain, setup } from "./workspace.js";

const storageKey = (sessionId) => `manyroom.unsent.${sessionId}`;

class Unsent {
  uploads = [];
  sending = false;
  #last = {};

  constructor(sessionId) {
    this.key = storageKey(sessionId);
    this.text = sessionStorage.getItem(this.key) ?? "";
  }

  setText(text) {
    this.text = text;
    try {
      if (text) sessionStorage.setItem(this.key, text);
      else sessionStorage.removeItem(this.key);
    } catch {
      // The storage is full: the text then lasts as long as the page.
    }
  }

  /** The same content keeps its id, in case a send that seemed to fail did arrive. */
  idFor(text, attachments) {
    const content = JSON.stringify([text, attachments]);
    if (content !== this.#last.content) this.#last = { content, id: newId() };
    return this.#last.id;
  }

  forget(text, uploads) {
    this.#last = {};
    if (this.text.startsWith(text)) this.setText(this.text.slice(text.length));
    uploads.forEach((upload) => this.drop(upload));
  }

  drop(upload) {
    this.uploads = this.uploads.filter((each) => each !== upload);
    URL.revokeObjectURL(upload.preview);
  }
}

export class Composer {
  #box = byId("text");
  #bySession = new Map();
  #unsent;
  #live;
  #onSent;

  constructor({ onSent }) {
    this.#onSent = onSent;
    byId("composer").onsubmit = (event) => {
      event.preventDefault();
      this.#box.focus();
      this.#send();
    };
    this.#box.oninput = () => {
      this.#unsent.setText(this.#box.value);
      this.#render();
    };
    this.#box.onkeydown = (event) => {
      // Safari ends a composition before the Enter that confirms it, but marks that key 229.
      const composing = event.isComposing || event.keyCode === 229;
      if (event.key !== "Enter" || event.shiftKey || composing) return;
      event.preventDefault();
      this.#send();
    };
    this.#acceptFiles();
    addEventListener("resize", () => this.#fitText());
  }

  show(live) {
    if (!this.#bySession.has(live.id)) this.#bySession.set(live.id, new Unsent(live.id));
    this.#live = live;
    this.#unsent = this.#bySession.get(live.id);
    this.#render();
  }

  discard(sessionId) {
    this.#bySession.delete(sessionId);
    sessionStorage.removeItem(storageKey(sessionId));
  }

  #acceptFiles() {
    // Kept off the page, where the admin theme would take it for one of its own widgets.
    const picker = element("input", { type: "file", multiple: true });
    byId("attach").onclick = () => picker.click();
    picker.onchange = () => {
      this.#attach([...picker.files]);
      picker.value = "";
    };
    this.#box.onpaste = (event) => {
      // Office programs put a picture of the copied text beside the text.
      const { files, types } = event.clipboardData;
      if (!files.length || (types.includes("text/html") && types.includes("text/plain"))) return;
      event.preventDefault();
      this.#attach([...files]);
    };
    const area = byId("conversation");
    area.ondragover =
      area.ondragleave =
      area.ondrop =
        (event) => {
          if (!event.dataTransfer.types.includes("Files")) return;
          event.preventDefault();
          if (byId("composer").hidden) return;
          area.classList.toggle("dropping", event.type === "dragover");
          if (event.type === "drop") this.#attach([...event.dataTransfer.files]);
        };
  }

  #attach(files) {
    clearAlert();
    for (const file of files) {
      if (this.#unsent.uploads.length === setup.maxAttachments) {
        showAlert(`A message can have ${setup.maxAttachments} attachments at most.`);
      } else if (file.size > setup.maxAttachmentBytes) {
        showAlert(`“${file.name}” is larger than ${setup.maxAttachmentBytes / 2 ** 20} MiB.`);
      } else {
        this.#upload(file, this.#unsent);
      }
    }
    this.#render();
    this.#box.focus();
  }

  #upload(file, unsent) {
    const upload = { preview: file.type.startsWith("image/") ? URL.createObjectURL(file) : "" };
    const remove = () => {
      unsent.drop(upload);
      this.#render();
    };
    const onerror = (event) => event.target.replaceWith(icon("draft"));
    upload.view = element(
      "li",
      { className: "chip", ariaBusy: "true" },
      upload.preview ? element("img", { src: upload.preview, alt: "", onerror }) : icon("draft"),
      element("span", {}, file.name),
      iconButton("close", `Remove ${file.name}`, () => {
        remove();
        this.#box.focus();
      }),
    );
    upload.stored = client.upload(file).then(
      (attachment) => {
        upload.view.ariaBusy = "false";
        return attachment;
      },
      (error) => {
        remove();
        showAlert(`“${file.name}” was not attached. ${explain(error)}`);
        return null;
      },
    );
    unsent.uploads = [...unsent.uploads, upload];
  }

  async #send() {
    const [live, unsent] = [this.#live, this.#unsent];
    const { text, uploads } = unsent;
    if (!text.trim() && !uploads.length) return;
    if (unsent.sending) {
      unsent.sendNext = true;
      return;
    }
    clearAlert();
    Object.assign(unsent, { sending: true, sendNext: false });
    this.#render();
    let sent = false;
    try {
      const attachments = await Promise.all(uploads.map((upload) => upload.stored));
      if (attachments.includes(null)) return; // The upload has said why.
      const inPerson = Boolean(live.session?.taken_over_by);
      await live.send(text, { attachments, id: unsent.idFor(text, attachments), inPerson });
      unsent.forget(text, uploads);
      sent = true;
    } catch (error) {
      showAlert(`Your message was not sent. ${explain(error)}`);
    } finally {
      unsent.sending = false;
      this.#render();
    }
    if (!sent || unsent !== this.#unsent) return;
    this.#onSent();
    if (unsent.sendNext) this.#send();
  }

  #render() {
    const { text, uploads, sending } = this.#unsent;
    if (this.#box.value !== text) this.#box.value = text;
    this.#fitText();
    setChildren(
      byId("uploads"),
      uploads.map((upload) => upload.view),
    );
    byId("send").textContent = sending ? "Sending…" : "Send";
    byId("send").disabled = sending || (!text.trim() && !uploads.length);
  }

  #fitText() {
    this.#box.style.height = "auto";
    if (this.#box.scrollHeight) this.#box.style.height = `${this.#box.scrollHeight}px`;
  }
}
