// One visitor's requests to the server. See docs/reference/networks/widget.md.

import { fetchOrThrow, IdleTimer } from "../lib/network.js";

const REQUEST_TIMEOUT_MS = 20_000;
const SLOWEST_UPLOAD_BYTES_PER_MS = 10;
const CONNECT_TIMEOUT_MS = 10_000;
const IDLE_TIMEOUT_MS = 50_000;

export class WidgetApi {
  #base;
  #storage;
  #user;
  #language;
  #newVisitor = null;

  /** `language` replaces the languages that the browser asks for. */
  constructor(base, storage, user, language) {
    this.#base = base;
    this.#storage = storage;
    this.#user = user;
    this.#language = language;
  }

  /** The logged-in user's token, or else the anonymous visitor's, if they have one. */
  get token() {
    return this.#user.token ?? this.#storage.get("token");
  }

  config() {
    return this.#json("", { token: null });
  }

  /** Send an entry of the outbox. */
  async send({ id, text, files = [], buttonToken }, signal) {
    if (!this.token) await this.#becomeVisitor(signal);
    const tokens = files.length ? files.map(({ token }) => token) : undefined;
    const body = buttonToken ? { id, button_token: buttonToken } : { id, text, files: tokens };
    return this.#json("/messages", { method: "POST", body });
  }

  /** Upload a file, and return the token with which a message can carry it. */
  async upload(file, signal) {
    if (!this.token) await this.#becomeVisitor(signal);
    const timeoutMs = Math.ceil(REQUEST_TIMEOUT_MS + file.size / SLOWEST_UPLOAD_BYTES_PER_MS);
    const either = AbortSignal.any([signal, AbortSignal.timeout(timeoutMs)]);
    const path = `/files?${new URLSearchParams({ name: file.name })}`;
    const options = { method: "POST", file, signal: either };
    return (await this.#request(path, options, (response) => response.json())).token;
  }

  async askForPerson(signal) {
    if (!this.token) await this.#becomeVisitor(signal);
    return this.#json("/handoff", { method: "POST" });
  }

  rate(messageId, rating, comment) {
    return this.#json(`/messages/${messageId}/feedback`, { method: "POST", body: { rating, comment } });
  }

  /** A visitor gets a token only when they first send something, so nothing is stored earlier. */
  async #becomeVisitor(signal) {
    const request = () => this.#json("/visitors", { method: "POST" });
    const { token } = await (this.#newVisitor ??= request().finally(() => (this.#newVisitor = null)));
    signal.throwIfAborted();
    if (!this.#storage.get("token")) this.#storage.set("token", token);
  }

  stop(replyId) {
    return this.#json(`/replies/${replyId}/stop`, { method: "POST" });
  }

  file(id) {
    return this.#request(`/files/${id}`, {}, (response) => response.blob());
  }

  /** Yield server-sent events. This uses `fetch`, because `EventSource` cannot send a header. */
  async *frames(signal) {
    const connection = new AbortController();
    const disconnect = () => connection.abort();
    signal.addEventListener("abort", disconnect);
    let idleTimer = new IdleTimer(CONNECT_TIMEOUT_MS, disconnect);
    try {
      const reader = await this.#request("/events", { signal: connection.signal }, ({ body }) =>
        body.pipeThrough(new TextDecoderStream()).getReader(),
      );
      idleTimer.stop();
      idleTimer = new IdleTimer(IDLE_TIMEOUT_MS, disconnect);
      for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
        idleTimer.reset();
        const events = (rest + chunk.value).split("\n\n");
        rest = events.pop();
        for (const event of events) {
          signal.throwIfAborted();
          yield JSON.parse(event.slice("data: ".length));
        }
      }
    } finally {
      idleTimer.stop();
      signal.removeEventListener("abort", disconnect);
      disconnect();
    }
  }

  #json(path, options) {
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    return this.#request(path, { ...options, signal }, (response) => response.json());
  }

  async #request(path, { token = this.token, body, file, ...options }, read) {
    const headers = {
      ...(token && { Authorization: `Bearer ${token}` }),
      ...(this.#language && { "Accept-Language": this.#language }),
      ...(body && { "Content-Type": "application/json" }),
    };
    const content = file ?? (body && JSON.stringify(body));
    const init = { ...options, headers, body: content, credentials: "omit" };
    const isUsers = Boolean(token) && token === this.#user.token;
    try {
      return await fetchOrThrow(this.#base + path, init, read);
    } catch (error) {
      if (!isUsers) throw error;
      // The server takes a malformed token for an anonymous visitor's.
      if (error.code === "unknown_visitor") error.code = "invalid_user_token";
      if (error.code === "invalid_user_token") {
        this.#user.reportRefusal(token, error.message);
        error.token = token;
      }
      throw error;
    }
  }
}
