// A session's state, kept up to date over a websocket. Import `LiveSession` from client.js.

import { Backoff, newId } from "../lib/network.js";
import { History } from "./history.js";
import { editMessages, groupIntoTurns } from "./messages.js";
import { openSocket } from "./socket.js";

// A connection that lasted this long resets the backoff.
const STABLE_CONNECTION_MS = 15_000;
const SEND_TRIES = 3;
// An attempt's status only moves forward, so a status of a lower rank is out of date.
const STATUS_RANK = { queued: 0, running: 1, cancelling: 2, completed: 3, failed: 3, cancelled: 3 };
const TERMINAL_RANK = 3;
const SETTINGS = [
  ...["title", "status", "pipeline", "taken_over_by"],
  ...["handling", "assignee", "waiting_since", "handoff_reason"],
];

function forceFields({ force, expectedAssignee } = {}) {
  return { ...(force && { force }), ...(expectedAssignee && { expected_assignee: expectedAssignee }) };
}

const handBackFields = (o = {}) => ({ ...forceFields(o), ...(o.lastSeq && { last_seq: o.lastSeq }) });

/**
 * Fires `change` when its state changes, `notice` with a `message` for the user, `snapshot` when it
 * has read the session afresh, and `logged` with the `frame` of each event after that.
 */
export class LiveSession extends EventTarget {
  session = null;
  messages = new Map();
  attempts = new Map();
  activeAttemptId = null;
  connection = "connecting";
  error = null;

  #client;
  #path;
  #pageSize;
  #silenceMs;
  #cursor = null;
  #settingsSeq = 0;
  #history = null;
  #drafts = new Map();
  #deletedIds = new Set();
  #inactiveIds = new Set();
  #lastActivatedId = null;
  #disconnect = () => {};
  #backoff = new Backoff();

  constructor(client, id, { pageSize = 50, silenceMs = 40_000 } = {}) {
    super();
    this.id = id;
    this.#client = client;
    this.#path = `/sessions/${encodeURIComponent(id)}`;
    this.#pageSize = pageSize;
    this.#silenceMs = silenceMs;
    this.#keepConnected();
  }

  get busy() {
    return this.activeAttemptId !== null;
  }

  get hasOlder() {
    return Boolean(this.#history?.hasMore);
  }

  get turns() {
    return groupIntoTurns(this, this.#drafts);
  }

  async loadOlder() {
    const history = this.#history;
    // A page may have only questions that were already loaded with their replies.
    for (let hasNew = false; !hasNew && history?.hasMore; ) {
      const page = await history.readPage(this);
      if (history !== this.#history) return;
      hasNew = page.messages.some(({ id }) => !this.messages.has(id));
      this.#addPage(page);
      this.#changed();
    }
  }

  async send(text, options = {}) {
    const { attachments = [], buttons = [], id = newId(), whenBusy, inPerson } = options;
    const files = attachments.map((each) => ({
      type: /^image\/(png|jpeg|gif|webp)$/.test(each.content_type) ? "image" : "file",
      attachment_id: each.id,
    }));
    const parts = buttons.length ? [...files, { type: "buttons", buttons }] : files;
    const textSegments = text ? [{ type: "text", text }] : [];
    const content = parts.length ? { segments: [...textSegments, ...parts] } : { text };
    const path = inPerson ? "/replies" : "/messages";
    const handling = { when_busy: whenBusy, unless_taken_over: options.unlessTakenOver };
    return this.#submitMessage(path, { id, ...handling, ...content });
  }

  /** Press a button of a message's `buttons` segment. It rejects with `stale_button` if too late. */
  press({ token }, { id = newId(), unlessTakenOver } = {}) {
    const body = { id, button_token: token, unless_taken_over: unlessTakenOver };
    return this.#submitMessage("/messages", body);
  }

  async #submitMessage(path, body) {
    for (let tries = 1, backoff = new Backoff(); ; tries++) {
      try {
        return await this.#submit(path, body);
      } catch (error) {
        if (!error.retryable || error.status === 429 || tries === SEND_TRIES) throw error;
        await backoff.wait(error);
      }
    }
  }

  retry(attemptId) {
    return this.#submit(`/attempts/${attemptId}/retry`);
  }

  deleteAttempt(attemptId) {
    return this.#client.request("DELETE", `${this.#path}/attempts/${attemptId}`);
  }

  deleteMessage(messageId) {
    return this.#client.request("DELETE", `${this.#path}/messages/${messageId}`);
  }

  /** Change the session's `title`, `status` or `pipeline`. */
  async update(fields) {
    this.#applyResponse(await this.#client.request("PATCH", this.#path, fields));
  }

  /** This and the next three methods need `force` to act in a colleague's session. */
  takeOver(name, options) {
    return this.#changeHandling("takeover", { name, ...forceFields(options) });
  }

  assign(assignee, options) {
    return this.#changeHandling("assign", { assignee, ...forceFields(options) });
  }

  resolve(options) {
    return this.#changeHandling("resolve", handBackFields(options));
  }

  async handBack(options) {
    const query = String(new URLSearchParams(handBackFields(options)));
    await this.#client.request("DELETE", `${this.#path}/takeover${query && "?"}${query}`);
    // That response has no body. If this request fails, the event still brings the change.
    const session = await this.#client.request("GET", this.#path).catch(() => null);
    if (session) this.#applyResponse(session);
  }

  /** Allow or deny a tool call. `step` is the attempt's last step, of the kind `approval`. */
  decide(step, allowed, reason) {
    const path = `/approvals/${step.id}/${allowed ? "allow" : "deny"}`;
    return this.#client.request("POST", path, { may_repeat: true, ...(!allowed && { reason }) });
  }

  /**
   * Cancel the active attempt. The promise never rejects: it resolves to "idle", "stopping",
   * "ended", "superseded" or "failed".
   */
  async stop() {
    const attemptId = this.activeAttemptId;
    if (attemptId === null) return "idle";
    let cancelled = false;
    try {
      const path = `${this.#path}/attempts/${attemptId}/cancel`;
      ({ cancelled } = await this.#client.request("POST", path));
    } catch (error) {
      if (error.status !== 404) return "failed"; // The attempt may still be running.
    }
    const superseded = this.#lastActivatedId !== attemptId;
    // The attempt's terminal event will update the transcript.
    if (cancelled && !superseded) return "stopping";
    this.#deactivate(attemptId);
    this.#changed();
    if (superseded) return "superseded";
    const notice = { code: "no_longer_active", message: "That reply was no longer active." };
    this.dispatchEvent(Object.assign(new Event("notice"), notice));
    return "ended";
  }

  /** Skip the delay before the next reconnection, except for the server's `Retry-After`. */
  reconnectNow() {
    this.#backoff.skip();
  }

  close() {
    this.#setConnection("closed");
    this.#disconnect();
    this.#backoff.skip();
  }

  async #changeHandling(action, body) {
    this.#applyResponse(await this.#client.request("POST", `${this.#path}/${action}`, body));
  }

  async #submit(path, body) {
    const accepted = await this.#client.request("POST", this.#path + path, body);
    if (accepted.attempt_id && !accepted.duplicate) this.#activate(accepted.attempt_id);
    this.reconnectNow();
    this.#changed();
    return accepted;
  }

  async #keepConnected() {
    while (this.connection !== "closed") {
      const startedAt = Date.now();
      let refusal = null;
      try {
        if (this.#cursor === null) await this.#takeSnapshot();
        const url = await this.#client.socketUrl(this.id, this.#cursor);
        if (this.connection === "closed") return;
        const opened = await this.#listen(url);
        if (opened && Date.now() - startedAt > STABLE_CONNECTION_MS) this.#backoff.failures = 0;
        // Browsers hide why a handshake failed. A REST request fails for the same reasons.
        if (!opened && this.connection !== "closed") await this.#client.request("GET", this.#path);
      } catch (error) {
        refusal = error;
        if (!error.retryable) {
          this.error = error;
          this.activeAttemptId = null;
          this.close();
        }
      }
      if (this.connection === "closed") return;
      this.#setConnection("reconnecting");
      await this.#backoff.wait(refusal);
    }
  }

  /** Apply a websocket's frames until it closes. Resolve to whether it ever opened. */
  #listen(url) {
    const { closed, disconnect } = openSocket(url, this.#silenceMs, {
      onOpen: () => this.#setConnection("live"),
      onFrame: (frame) => {
        if (frame.type === "reset") {
          this.#cursor = null;
          disconnect();
        } else if (frame.seq || frame.type === "attempt.delta") {
          this.#apply(frame);
          if (frame.seq) this.dispatchEvent(Object.assign(new Event("logged"), { frame }));
          this.#changed();
        }
      },
    });
    this.#disconnect = disconnect;
    return closed;
  }

  async #takeSnapshot() {
    // The cursor is read first, so the pages may be newer than the cursor but never older.
    const session = await this.#client.request("GET", this.#path);
    const history = new History(this.#client, this.#path, this.#pageSize);
    const nothing = { messages: new Map(), attempts: new Map() };
    const page = await history.readPage(nothing, session.active_attempt_id);
    for (const each of [this.messages, this.attempts, this.#drafts]) each.clear();
    this.session = session;
    this.#history = history;
    this.#cursor = this.#settingsSeq = session.last_seq;
    this.activeAttemptId = null;
    this.#addPage(page);
    if (session.active_attempt_id) this.#activate(session.active_attempt_id);
    this.dispatchEvent(new Event("snapshot"));
    this.#changed();
  }

  #addPage({ messages, attempts }) {
    messages.forEach((message) => this.#addMessage(message));
    attempts.forEach((attempt) => this.#addAttempt(attempt));
  }

  /** In a burst, an attempt may answer messages that are older than the loaded pages. */
  async #loadQuestions({ id, message_ids: messageIds }) {
    if (messageIds.every((each) => this.messages.has(each))) return;
    // After a failure, `loadOlder()` still reaches them.
    const messages = await this.#history.readMessagesOf([id]).catch(() => []);
    this.#addPage({ messages, attempts: [] });
    this.#changed();
  }

  /** Apply changed settings, unless newer ones are known. Responses and events can cross. */
  #applySettings(seq, settings) {
    if (!this.session || seq <= this.#settingsSeq) return;
    this.#settingsSeq = seq;
    Object.assign(this.session, settings);
  }

  #applyResponse(session) {
    const settings = Object.fromEntries(SETTINGS.map((name) => [name, session[name]]));
    this.#applySettings(session.last_seq, settings);
    this.#changed();
  }

  #apply({ seq, type, data }) {
    if (seq) this.#cursor = this.session.last_seq = seq;
    switch (type) {
      case "attempt.delta":
        return this.#addDelta(data);
      case "message.created":
        this.session.message_count += 1;
        return this.#addMessage(data);
      case "attempt.queued":
        this.#activate(data.id);
      // falls through
      case "attempt.steered":
        this.#addAttempt(data);
        return this.#loadQuestions(data);
      case "attempt.started":
      case "attempt.cancelling":
      case "attempt.completed":
      case "attempt.failed":
      case "attempt.cancelled":
        return this.#addAttempt(data);
      case "attempt.step":
        return this.#addStep(data);
      case "attempt.deleted":
        this.#deactivate(data.attempt_id);
        return this.#remove([data.attempt_id, ...data.message_ids], data.message_count);
      case "messages.deleted":
        return this.#remove(data.message_ids, data.message_count);
      case "session.updated": {
        const { session_id: _, ...changes } = data;
        return this.#applySettings(seq, changes);
      }
      default:
        return editMessages(this.messages, type, data);
    }
  }

  #addMessage({ message_id: _, ...message }) {
    if (this.#deletedIds.has(message.id) || this.messages.has(message.id)) return;
    this.messages.set(message.id, message);
  }

  #addAttempt(attempt) {
    const { id, status, message_ids: messageIds, unanswered } = attempt;
    const known = this.attempts.get(id);
    if (this.#deletedIds.has(id)) return;
    if (!known || STATUS_RANK[status] > STATUS_RANK[known.status]) {
      this.attempts.set(id, { steps: known?.steps ?? [], ...attempt });
    }
    // Steering adds messages to an attempt without changing its status.
    if (known?.message_ids.length < messageIds.length) known.message_ids = messageIds;
    for (const messageId of messageIds) {
      const message = this.messages.get(messageId) ?? {};
      Object.assign(message, { attempt_id: id }, unanswered && { unanswered });
    }
    if (STATUS_RANK[status] === TERMINAL_RANK) {
      this.#deactivate(id);
      this.#drafts.delete(id);
    }
  }

  #addStep({ attempt_id: attemptId, warnings, ...step }) {
    const attempt = this.attempts.get(attemptId);
    const steps = attempt?.steps;
    // Warnings are only ever added, so the longer list is the newer one.
    if (attempt && warnings?.length > (attempt.warnings?.length ?? 0)) attempt.warnings = warnings;
    if (steps && !steps.some(({ id }) => id === step.id)) steps.push(step);
    if (step.kind === "restart") this.#drafts.delete(attemptId);
  }

  #addDelta({ attempt_id: attemptId, offset, text }) {
    if (this.#inactiveIds.has(attemptId)) return;
    const draft = this.#drafts.get(attemptId) ?? { text: "", length: 0 };
    // Offsets count code points, and JavaScript's strings count UTF-16 units.
    const kept = offset === draft.length ? draft.text : [...draft.text].slice(0, offset).join("");
    this.#drafts.set(attemptId, { text: kept + text, length: offset + [...text].length });
  }

  #remove(ids, messageCount) {
    for (const id of ids) {
      this.#deletedIds.add(id); // A page that is still loading must not restore it.
      for (const each of [this.messages, this.attempts, this.#drafts]) each.delete(id);
    }
    this.session.message_count = messageCount;
  }

  #activate(attemptId) {
    if (!this.#inactiveIds.has(attemptId)) this.activeAttemptId = this.#lastActivatedId = attemptId;
  }

  #deactivate(attemptId) {
    this.#inactiveIds.add(attemptId);
    if (this.activeAttemptId === attemptId) this.activeAttemptId = null;
  }

  #setConnection(connection) {
    this.connection = connection;
    this.#changed();
  }

  #changed() {
    if (this.session) this.session.active_attempt_id = this.activeAttemptId;
    this.dispatchEvent(new Event("change"));
  }
}
