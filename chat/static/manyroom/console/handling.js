// The bar that says who handles the open session, with Take over, Assign, Resolve and Hand back.

import { element, setText } from "../lib/dom.js";
import { disableBriefly } from "../lib/repeats.js";
import { alertOnError, showAlert } from "./alerts.js";
import { confirmAction, showForm } from "./dialogs.js";
import { byId, focusComposer } from "./elements.js";
import { waitingTime } from "./waiting-time.js";
import { client, isBotPaused, isColleagues, setup } from "./workspace.js";

export class HandlingBar {
  #live;
  #listeners;
  #names = new Map();
  /** The assignee that the user last saw. It is undefined until the session has loaded. */
  #shownAssignee;
  #shownState;
  #isActing = false;

  constructor(listeners) {
    this.#listeners = listeners;
    // The label is what the user saw. The session may have changed since it was rendered.
    byId("takeover").onclick = ({ target }) =>
      target.textContent === "Take over" ? this.takeOver() : this.#handBack();
    byId("hand-back").onclick = () => this.#handBack();
    byId("resolve").onclick = () =>
      this.#act("Resolve", "resolved", (live, options) => live.resolve(options));
    byId("assign").onclick = () => this.#assign();
  }

  show(live) {
    this.#live = live;
    this.#shownAssignee = this.#shownState = undefined;
  }

  render(canAct) {
    const { session } = this.#live;
    byId("handling").hidden = !canAct || !(session.bot || isBotPaused(session));
    if (!canAct) return;
    const isMine = session.assignee === setup.userId;
    const [button, label] = [byId("takeover"), isMine ? "Hand back" : "Take over"];
    if (this.#shownState && label !== button.textContent) disableBriefly(button);
    setText(button, label);
    button.classList.toggle("primary", session.handling === "waiting");
    byId("resolve").classList.toggle("primary", isMine);
    byId("hand-back").hidden = isMine || !isBotPaused(session);
    byId("resolve").hidden = !isBotPaused(session);
    if (session.assignee !== this.#shownAssignee) this.#onNewAssignee();
    this.#renderStatus();
  }

  /** Resolve to whether the user now has the session. */
  takeOver() {
    return this.#act("Take over", "taken over", async (live, options) => {
      await live.takeOver(undefined, options);
      this.#listeners.onTakenOver(live.id);
    });
  }

  #handBack() {
    return this.#act("Hand back", "handed back", (live, options) => live.handBack(options));
  }

  #renderStatus() {
    const { session } = this.#live;
    const { handling, waiting_since: since, handoff_reason: reason } = session;
    const label = {
      bot: "The bot answers",
      resolved: "Resolved",
      waiting: "Waiting ",
      human: `Assigned to ${this.#assigneeName(session)}`,
    }[handling];
    const state = JSON.stringify([label, since, reason]);
    if (state === this.#shownState) return;
    this.#shownState = state;
    byId("handling").dataset.state = handling;
    byId("handler").replaceChildren(label, since ? waitingTime(since) : "");
    setText(byId("reason"), reason ?? "");
  }

  #assigneeName(session) {
    if (session.assignee === setup.userId) return "you";
    return this.#names.get(session.assignee) ?? session.taken_over_by;
  }

  async #onNewAssignee() {
    const live = this.#live;
    const isDisplaced = this.#shownAssignee === setup.userId && !this.#isActing;
    this.#shownAssignee = live.session.assignee;
    if (!isColleagues(live.session)) return;
    if (!this.#names.has(live.session.assignee)) {
      // After a failure, the name that the customer sees is shown.
      const row = await client.request("GET", `/desk/sessions/${live.id}`).catch(() => null);
      if (row?.assignee) this.#names.set(row.assignee, row.assignee_name);
    }
    if (live !== this.#live || !isColleagues(live.session)) return;
    this.#renderStatus();
    if (!isDisplaced) return;
    const draft = byId("text").value ? " Your draft is kept below." : "";
    showAlert(`${this.#assigneeName(live.session)} has this session now.${draft}`, "warning");
  }

  async #assign() {
    const live = this.#live;
    await alertOnError("The list of colleagues could not be loaded.", async () => {
      const members = await client.all("/assignees?limit=200");
      if (!members.length && !live.session.taken_over_by) {
        return showAlert("This workspace has no member who may answer. Invite one first.", "");
      }
      const option = (value, label) => element("option", { value }, label);
      byId("assignee").replaceChildren(
        ...members.map(({ id, name }) => option(id, id === setup.userId ? `${name} (you)` : name)),
        ...(live.session.taken_over_by ? [option("", "Nobody: back to Waiting")] : []),
      );
      let assignee;
      const choose = (fields) => (assignee = Number(fields.assignee) || null);
      if (!(await showForm(byId("assign-dialog"), choose)) || live !== this.#live) return;
      await this.#act("Assign", "assigned", (_, options) => live.assign(assignee, options));
    });
  }

  /** Run `action`, and resolve to whether it was done. A colleague's session needs a question. */
  async #act(verb, participle, action) {
    const [live, seenAssignee] = [this.#live, this.#shownAssignee];
    const lastSeq = live.session.last_seq;
    let isDone = false;
    /** Return the details of the colleague who is in the way, if there is one. */
    const attempt = async (options) => {
      this.#isActing = true;
      try {
        await action(live, { ...options, lastSeq });
        isDone = true;
        this.#listeners.onChanged();
      } catch (error) {
        if (error.code !== "assigned_to_colleague") throw error;
        return error.details;
      } finally {
        this.#isActing = false;
      }
    };
    focusComposer();
    await alertOnError(`The session was not ${participle}.`, async () => {
      const colleague = await attempt();
      if (!colleague) return;
      const name = colleague.assignee_name;
      if (colleague.assignee !== seenAssignee) {
        return showAlert(`${name} took this session first.`, "warning");
      }
      const question = `${name} has this session. ${verb} anyway?`;
      const consequence = `${name} will no longer be able to reply in it.`;
      await confirmAction({ question, consequence, verb }, async () => {
        // The session may have changed hands while the question was open.
        const current = await attempt({ force: true, expectedAssignee: colleague.assignee });
        if (current) showAlert(`${current.assignee_name} took this session first.`, "warning");
      });
      focusComposer();
    });
    return isDone;
  }
}
