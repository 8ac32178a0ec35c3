// The JavaScript client: requests to the REST API, and live sessions. See docs/reference/client.md.

import { LiveSession } from "./client/live-session.js";
import { fetchOrThrow } from "./lib/network.js";

export { ManyroomError, newId } from "./lib/network.js";
export { LiveSession };

const REQUEST_TIMEOUT_MS = 30_000;

export class Manyroom {
  #origin;
  #workspace;
  #headers;

  /** Pass an API `key`, or pass `workspace` and `csrfToken` to use the login cookie. */
  constructor({ origin = location.origin, key, workspace, csrfToken }) {
    this.#origin = origin;
    this.#workspace = key ? null : workspace;
    this.#headers = key
      ? { Authorization: `Bearer ${key}` }
      : { "X-Workspace": workspace, "X-CSRFToken": csrfToken };
  }

  open(sessionId, options) {
    return new LiveSession(this, sessionId, options);
  }

  /** Call the REST API. `path` is relative to /api/v1, or is the `next` URL of a page. */
  async request(method, path, body) {
    const init = { method, headers: { ...this.#headers }, body };
    if (!(body instanceof FormData)) {
      init.headers["Content-Type"] = "application/json";
      init.body = JSON.stringify(body);
      init.signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    }
    return this.#fetch(path, init, (response) =>
      response.status === 204 ? null : response.json(),
    );
  }

  /** Return the rows of every page of a list. */
  async all(path) {
    const rows = [];
    for (let next = path; next; ) {
      const page = await this.request("GET", next);
      rows.push(...page.results);
      next = page.next;
    }
    return rows;
  }

  upload(file) {
    const form = new FormData();
    form.append("file", file);
    return this.request("POST", "/attachments", form);
  }

  download(attachmentId) {
    const path = `/attachments/${attachmentId}/content`;
    return this.#fetch(path, { headers: this.#headers }, (response) => response.blob());
  }

  /** Return an attachment's URL. It needs the login cookie, so with a key use `download`. */
  contentUrl(attachmentId) {
    const query = new URLSearchParams({ workspace: this.#workspace });
    return `${this.#origin}/api/v1/attachments/${attachmentId}/content?${query}`;
  }

  async socketUrl(sessionId, after) {
    const credentials = this.#workspace
      ? { workspace: this.#workspace }
      : { ticket: (await this.request("POST", `/sessions/${sessionId}/tickets`)).ticket };
    const query = new URLSearchParams({ after, ...credentials });
    return `${this.#origin.replace(/^http/, "ws")}/ws/v1/sessions/${sessionId}?${query}`;
  }

  async #fetch(path, init, read) {
    // Behind a proxy, `next` may name another origin, which must not receive the credentials.
    const { pathname, search } = new URL(path.replace(/^\//, "/api/v1/"), this.#origin);
    return fetchOrThrow(this.#origin + pathname + search, init, read);
  }
}
