// What only the staff see in a transcript: private notes, and ratings with their comments.

import { element } from "../lib/dom.js";
import { Backoff } from "../lib/network.js";
import { showAlert } from "./alerts.js";
import { icon, iconButton, timestamp } from "./elements.js";
import { client, errorMessage } from "./workspace.js";

/** Keeps a session's `notes` and `ratings` up to date, by reading them again after their events. */
export class Annotations {
  notes = [];
  ratings = [];
  #live;
  #onChange;
  #latestRequests = { notes: 0, ratings: 0 };

  constructor(live, onChange) {
    this.#live = live;
    this.#onChange = onChange;
    const notes = () => this.#load("notes", `/sessions/${live.id}/notes?limit=200`);
    const ratings = () => this.#load("ratings", `/feedback?session=${live.id}&limit=200`);
    live.addEventListener("snapshot", () => [notes(), ratings()]);
    live.addEventListener("logged", ({ frame: { type } }) => {
      if (type.startsWith("note.")) notes();
      if (type.startsWith("feedback.")) ratings();
    });
  }

  async #load(name, path) {
    const request = ++this.#latestRequests[name];
    const isWanted = () => request === this.#latestRequests[name] && this.#live.connection !== "closed";
    for (const backoff = new Backoff(); isWanted(); ) {
      try {
        const rows = await client.all(path);
        if (!isWanted()) return;
        this[name] = rows;
        return this.#onChange();
      } catch (error) {
        if (!isWanted()) return;
        if (!backoff.failures) showAlert(`The ${name} could not be loaded. ${errorMessage(error)}`);
        if (!error.retryable) return;
        await backoff.wait(error);
      }
    }
  }
}

/** Render a note. Without `onDelete`, it has no button. */
export function noteView({ id, text, author, created_at: createdAt }, onDelete) {
  return element(
    "article",
    { className: "private-note", ariaLabel: "Private note" },
    element(
      "header",
      {},
      icon("lock"),
      element("b", {}, "Private note"),
      element("bdi", {}, author.name),
      timestamp(createdAt),
      onDelete && iconButton("delete", "Delete note", () => onDelete(id)),
    ),
    element("p", { dir: "auto" }, text),
  );
}

export function ratingView({ rating, comment }) {
  return element(
    "li",
    { className: rating },
    icon(`thumb_${rating}`),
    element("b", {}, rating === "up" ? "Rated good" : "Rated bad"),
    comment && element("q", { dir: "auto" }, comment),
  );
}
