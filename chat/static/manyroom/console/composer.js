// The message box. Each session's unsent message is kept until the server has accepted it.

import { fitHeight, sendOnEnter } from "../lib/chat-ui.js";
import { element, setChildren } from "../lib/dom.js";
import { clearAlert, showAlert } from "./alerts.js";
import { byId, icon, iconButton } from "./elements.js";
import { buttonView } from "./parts.js";
import { editButtons } from "./reply-buttons.js";
import { UnsentMessage } from "./unsent.js";
import { client, errorMessage, isBotPaused, setup } from "./workspace.js";

// The server refuses a message if the session changed hands after the message was begun.
const CHANGED_HANDS = {
  not_taken_over: {
    problem: "Your reply was not sent, because the session was handed back. Take over to send it.",
    otherWay: "Ask the bot instead",
  },
  taken_over: {
    problem: "Your message to the bot was not sent, because the session was taken over.",
    otherWay: "Send as a reply",
  },
};

export class Composer {
  #textarea = byId("text");
  #bySession = new Map();
  #unsent;
  #live;
  #onSent;
  #takeOver;

  constructor({ onSent, takeOver }) {
    this.#takeOver = takeOver;
    byId("add-buttons").onclick = async () => {
      await editButtons(this.#unsent.buttons, (buttons) => this.#edit({ buttons }));
      this.#textarea.focus();
    };
    this.#onSent = onSent;
    byId("composer").onsubmit = (event) => {
      event.preventDefault();
      this.#textarea.focus();
      this.#send();
    };
    this.#textarea.oninput = () => this.#edit({ text: this.#textarea.value });
    sendOnEnter(this.#textarea, () => this.#send());
    this.#acceptFiles();
    addEventListener("resize", () => fitHeight(this.#textarea));
  }

  show(live) {
    if (!this.#bySession.has(live.id)) this.#bySession.set(live.id, new UnsentMessage(live.id));
    this.#live = live;
    this.#unsent = this.#bySession.get(live.id);
    this.#render();
  }

  discard(sessionId) {
    this.#bySession.delete(sessionId);
    UnsentMessage.discard(sessionId);
  }

  /** Treat what the user wrote before they themselves took over as their first reply. */
  makeReply(sessionId) {
    const unsent = this.#bySession.get(sessionId);
    if (unsent && !unsent.mayHaveArrived) unsent.change({ inPerson: true });
  }

  #acceptFiles() {
    // The input is not added to the page, because the admin theme would treat it as its own.
    const picker = element("input", { type: "file", multiple: true });
    byId("attach").onclick = () => picker.click();
    picker.onchange = () => {
      this.#attach([...picker.files]);
      picker.value = "";
    };
    this.#textarea.onpaste = (event) => {
      // Office programs copy text together with an image of it. That image is not attached.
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
          if (byId("composer").hidden || area.dataset.mode === "note") return;
          area.classList.toggle("dropping", event.type === "dragover");
          if (event.type === "drop") this.#attach([...event.dataTransfer.files]);
        };
  }

  #attach(files) {
    clearAlert();
    for (const file of files) {
      if (this.#unsent.uploads.length === setup.maxAttachments) {
        showAlert(`A message can have at most ${setup.maxAttachments} attachments.`);
      } else if (file.size > setup.maxAttachmentBytes) {
        showAlert(`“${file.name}” is larger than ${setup.maxAttachmentBytes / 2 ** 20} MiB.`);
      } else {
        this.#upload(file, this.#unsent);
      }
    }
    this.#render();
    this.#textarea.focus();
  }

  #upload(file, unsent) {
    const preview = file.type.startsWith("image/") ? URL.createObjectURL(file) : "";
    const upload = { name: file.name, preview };
    upload.finished = client
      .upload(file)
      .then(
        (attachment) => {
          upload.attachment = attachment;
          unsent.change();
        },
        (error) => {
          unsent.removeUpload(upload);
          showAlert(`“${file.name}” was not attached. ${errorMessage(error)}`);
        },
      )
      .then(() => this.#render());
    this.#edit({ uploads: [...unsent.uploads, upload] });
  }

  #uploadView(upload) {
    const onerror = (event) => event.target.replaceWith(icon("draft"));
    upload.view ??= element(
      "li",
      { className: "chip" },
      upload.preview ? element("img", { src: upload.preview, alt: "", onerror }) : icon("draft"),
      element("span", {}, upload.name),
      iconButton("close", `Remove ${upload.name}`, () => {
        this.#unsent.removeUpload(upload);
        this.#render();
        this.#textarea.focus();
      }),
    );
    upload.view.ariaBusy = String(!upload.attachment);
    return upload.view;
  }

  /** Change the unsent message. Its first edit settles whether it is a question or a reply. */
  #edit(fields) {
    const { session } = this.#live;
    const inPerson = this.#unsent.inPerson ?? (session && isBotPaused(session));
    this.#unsent.change({ inPerson, ...fields });
    this.#render();
  }

  async #send() {
    const [live, unsent] = [this.#live, this.#unsent];
    const { text, uploads, buttons } = unsent;
    if (unsent.isEmpty) return;
    if (buttons.length && !text.trim()) return showAlert("Write a text to go with the buttons.");
    if (unsent.sending) {
      unsent.sendNext = true;
      return;
    }
    clearAlert();
    Object.assign(unsent, { sending: true, sendNext: false });
    this.#edit();
    const { inPerson } = unsent;
    let sent = false;
    try {
      await Promise.all(uploads.map((upload) => upload.finished));
      const attachments = uploads.map((upload) => upload.attachment);
      if (!attachments.every(Boolean)) return; // The failed upload has already shown its error.
      const kind = inPerson ? { inPerson } : { unlessTakenOver: true };
      const id = unsent.idFor(text, attachments, buttons);
      await live.send(text, { attachments, buttons, id, ...kind });
      unsent.clearSent(text, uploads, buttons);
      sent = true;
    } catch (error) {
      this.#showSendError(error, unsent);
    } finally {
      unsent.sending = false;
      this.#render();
    }
    if (!sent || unsent !== this.#unsent) return;
    this.#onSent();
    if (unsent.sendNext) this.#send();
  }

  #showSendError(error, unsent) {
    if (error.status === 0) {
      const advice = "Send it again. It will not arrive twice.";
      return showAlert(`Your message may not have been sent. ${errorMessage(error)} ${advice}`);
    }
    const isWaiting = error.code === "not_taken_over" && this.#live.session?.handling === "waiting";
    if (isWaiting || error.code === "assigned_to_colleague") return this.#offerTakeover(error, unsent);
    const change = CHANGED_HANDS[error.code];
    if (!change) return showAlert(`Your message was not sent. ${errorMessage(error)}`);
    unsent.markRefused();
    const onclick = () => {
      this.#edit({ inPerson: error.code === "taken_over" });
      this.#textarea.focus();
      this.#send();
    };
    const button = element("button", { type: "button", className: "button", onclick }, change.otherWay);
    showAlert(change.problem, "problem", unsent === this.#unsent && button);
  }

  #offerTakeover(error, unsent) {
    unsent.markRefused();
    const onclick = async () => (await this.#takeOver()) && unsent === this.#unsent && this.#send();
    const button = element("button", { type: "button", className: "button", onclick }, "Take over and send");
    const holder = error.details.assignee_name ?? "Nobody";
    const problem = `Your reply was not sent. ${holder} has taken this session.`;
    showAlert(problem, "problem", unsent === this.#unsent && button);
  }

  #render() {
    const { text, uploads, buttons, sending, isEmpty } = this.#unsent;
    if (this.#textarea.value !== text) this.#textarea.value = text;
    fitHeight(this.#textarea);
    setChildren(
      byId("uploads"),
      uploads.map((upload) => this.#uploadView(upload)),
    );
    byId("reply-buttons").replaceChildren(...buttons.map(buttonView));
    byId("send").textContent = sending ? "Sending…" : "Send";
    byId("send").disabled = sending || isEmpty;
  }
}
