// Polls the desk's summary. Each poll reads the whole state, so a failed one only delays the news.

import { retryDelayMs } from "../lib/network.js";
import { client } from "./workspace.js";

const VISIBLE_MS = 3000;
const HIDDEN_MS = 10_000;

/** Fires `change` after each poll. It stops for good when the server refuses access. */
export class QueueFeed extends EventTarget {
  summary = null;
  error = null;
  #timer;
  #latestRequest = 0;

  constructor() {
    super();
    document.addEventListener("visibilitychange", () => document.hidden || this.refresh());
    addEventListener("online", () => this.refresh());
    this.refresh();
  }

  get isStopped() {
    return Boolean(this.error) && !this.error.retryable;
  }

  async refresh() {
    if (this.isStopped) return;
    clearTimeout(this.#timer);
    const request = ++this.#latestRequest;
    let [summary, error] = [this.summary, null];
    try {
      summary = await client.request("GET", "/desk");
    } catch (caught) {
      error = caught;
    }
    if (request !== this.#latestRequest) return;
    Object.assign(this, { summary, error });
    if (this.isStopped) this.summary = null;
    const delay = retryDelayMs(error, document.hidden || error ? HIDDEN_MS : VISIBLE_MS);
    this.#timer = setTimeout(() => this.refresh(), delay);
    this.dispatchEvent(new Event("change"));
  }
}
