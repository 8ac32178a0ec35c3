// Files in the panel: those that wait above the message box, and those of a message.

import { element, setChildren, setText } from "../lib/dom.js";
import { describeFileError } from "./errors.js";
import { icon, iconButton, textButton } from "./icons.js";
import { t } from "./texts.js";

const PREVIEW_WIDTH = 440;
const MAX_PREVIEW_HEIGHT = 880;

export class FileTray {
  node = element("div", { className: "tray" });
  button = iconButton("attach", t("Attach files"), () => this.#choose());
  #limits = element("div", { className: "caption" });
  #rows = new WeakMap();
  #conversation;
  #uploads;
  #onError;
  #releaseFocus;

  /** Files can be pasted or dropped anywhere in `panel`. */
  constructor(conversation, panel, { onError, releaseFocus }) {
    this.#conversation = conversation;
    this.#uploads = conversation.uploads;
    this.#onError = onError;
    this.#releaseFocus = releaseFocus;
    const { max_files: count, max_bytes: bytes } = this.#uploads.limits;
    const limits = t("Files: up to {count}, each up to {size} MB.", { count, size: bytes / 2 ** 20 });
    this.button.title = this.#limits.textContent = limits;
    this.#listen(panel);
  }

  get hasFiles() {
    return this.#uploads.items.length > 0;
  }

  get isReady() {
    return this.#uploads.items.every(({ token }) => token);
  }

  get #isAllowed() {
    const { allowed } = this.#uploads.limits;
    return allowed === "everyone" || (allowed === "users" && !this.#conversation.isAnonymous);
  }

  /** Say why the message is not sent, if a file is the cause. */
  explainWait() {
    if (!this.isReady) this.#onError(t("A file is not uploaded. Wait for it, or remove it."));
  }

  render() {
    this.button.hidden = !this.#isAllowed;
    const rows = this.#uploads.items.map((item) => {
      if (!this.#rows.has(item)) this.#rows.set(item, this.#row(item));
      const { node, state, retry } = this.#rows.get(item);
      const progress = item.token ? t("Attached") : t("Uploading…");
      setText(state, item.error ? describeFileError(item.error, this.#uploads.limits) : progress);
      node.classList.toggle("failed", Boolean(item.error));
      retry.hidden = !this.#uploads.canRetry(item);
      return node;
    });
    const isNew = rows.length && !rows.at(-1).isConnected;
    setChildren(this.node, [this.hasFiles && this.#limits, ...rows]);
    if (isNew) this.node.scrollTop = this.node.scrollHeight;
  }

  #row(item) {
    const act = (method) => () => (this.#releaseFocus(), this.#uploads[method](item));
    const state = element("div", { className: "state" });
    const retry = textButton(t("Try again"), act("start"));
    const remove = iconButton("close", t("Remove {name}", { name: item.name }), act("remove"));
    const about = element("div", { role: "status" }, element("bdi", {}, item.name), state);
    return { node: element("div", { className: "upload" }, about, retry, remove), state, retry };
  }

  #choose() {
    const input = element("input", { type: "file", multiple: true });
    input.onchange = () => this.#add(input.files);
    input.click();
  }

  #add(files) {
    if (!this.#isAllowed) return this.#onError(t("You cannot send files in this chat."));
    const leftOut = [];
    for (const file of files) this.#uploads.isFull ? leftOut.push(file.name) : this.#uploads.add(file);
    const limit = t("Files per message: {count} at most.", { count: this.#uploads.limits.max_files });
    if (leftOut.length) this.#onError(`${limit} ${t("Not attached: {names}", { names: leftOut.join(", ") })}`);
    this.#releaseFocus();
  }

  #listen(panel) {
    panel.addEventListener("paste", (event) => {
      const { files, types } = event.clipboardData;
      // Office programs copy text together with a picture of it.
      if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
      event.preventDefault();
      this.#add(files);
    });
    // Otherwise the browser would leave the page to show a dropped file.
    for (const type of ["dragover", "dragleave", "drop"]) {
      panel.addEventListener(type, (event) => {
        if (!event.dataTransfer?.types.includes("Files")) return;
        event.preventDefault();
        event.stopPropagation();
        panel.classList.toggle("dropping", type === "dragover" && this.#isAllowed);
        if (type === "drop") this.#add(event.dataTransfer.files);
      });
    }
  }
}

/** Return the button that downloads a message's file. The file of an unsent message has no id. */
export function fileButton(api, { id, name, is_image: isImage }, onError) {
  const label = element("span", { dir: "auto" }, name || t("File"));
  if (!id) return element("div", { className: "file" }, icon("attach"), label);
  const download = async () => {
    try {
      const href = URL.createObjectURL(await api.file(id));
      element("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch {
      onError(t("{name} could not be downloaded.", { name }));
    }
  };
  const properties = { className: "file", ariaLabel: t("Download {name}", { name }), onclick: download };
  const button = element("button", properties, icon("file"), label);
  if (isImage) previewWhenSeen(button, () => api.file(id));
  return button;
}

/** Draw an image on a canvas, which needs no `img-src` in the host page's policy. */
function previewWhenSeen(button, load) {
  const observer = new IntersectionObserver(async (entries) => {
    if (!entries.some(({ isIntersecting }) => isIntersecting)) return;
    observer.disconnect();
    const image = await load().then(createImageBitmap).catch(() => null);
    if (!image) return; // The button still downloads the file, or says why it cannot.
    const scale = Math.min(1, PREVIEW_WIDTH / image.width, MAX_PREVIEW_HEIGHT / image.height);
    const [width, height] = [image.width, image.height].map((side) => Math.ceil(side * scale));
    const canvas = element("canvas", { width, height });
    canvas.getContext("2d").drawImage(image, 0, 0, width, height);
    image.close();
    button.prepend(canvas);
    button.dispatchEvent(new Event("preview", { bubbles: true }));
  });
  observer.observe(button);
}
