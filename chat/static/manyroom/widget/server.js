// The requests of one visitor. The other side is chat/doors/widget.

const REQUEST_MS = 20_000;
const SILENCE_MS = 50_000;

export class Refusal extends Error {
  constructor(response, { code = "unavailable", message }) {
    super(message);
    this.code = code;
    this.status = response.status;
    this.retryAfter = Number(response.headers.get("Retry-After")) || 0;
  }
}

export class Server {
  #base;
  #memory;

  constructor(base, memory) {
    this.#base = base;
    this.#memory = memory;
  }

  config() {
    return this.#json("", { token: null });
  }

  /** A visitor gets an identity with their first message, so nothing is stored before that. */
  async send(id, text, signal) {
    if (!this.#memory.get("token")) {
      const { token } = await this.#json("/visitors", { method: "POST" });
      signal.throwIfAborted();
      if (!this.#memory.get("token")) this.#memory.set("token", token);
    }
    return this.#json("/messages", { method: "POST", body: { id, text } });
  }

  stop(replyId) {
    return this.#json(`/replies/${replyId}/stop`, { method: "POST" });
  }

  async file(id) {
    return (await this.#request(`/files/${id}`)).blob();
  }

  /** By fetch, since an EventSource cannot send the token in a header. */
  async *frames(signal) {
    const connection = new AbortController();
    const hangUp = () => connection.abort();
    signal.addEventListener("abort", hangUp);
    let silence = setTimeout(hangUp, SILENCE_MS);
    try {
      const response = await this.#request("/events", { signal: connection.signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", piece; !(piece = await reader.read()).done; ) {
        clearTimeout(silence);
        silence = setTimeout(hangUp, SILENCE_MS);
        const events = (rest + piece.value).split("\n\n");
        rest = events.pop();
        for (const event of events) {
          signal.throwIfAborted();
          yield JSON.parse(event.slice("data: ".length));
        }
      }
    } finally {
      clearTimeout(silence);
      signal.removeEventListener("abort", hangUp);
      hangUp();
    }
  }

  async #json(path, options) {
    const signal = AbortSignal.timeout(REQUEST_MS);
    return (await this.#request(path, { ...options, signal })).json();
  }

  async #request(path, { token = this.#memory.get("token"), body, ...options } = {}) {
    const headers = {
      ...(token && { Authorization: `Bearer ${token}` }),
      ...(body && { "Content-Type": "application/json" }),
    };
    const request = { ...options, headers, body: body && JSON.stringify(body) };
    const response = await fetch(this.#base + path, { ...request, credentials: "omit" });
    if (response.ok) return response;
    const answer = await response.json().catch(() => ({}));
    throw new Refusal(response, answer.error ?? {});
  }
}
