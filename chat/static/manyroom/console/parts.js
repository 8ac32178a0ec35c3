// The parts of a turn that are rendered only once: messages, files, steps and approvals.

import { element } from "../lib/dom.js";
import { disableBriefly } from "../lib/repeats.js";
import { icon } from "./elements.js";
import { client } from "./workspace.js";

const STEP_LABELS = {
  restart: "Started over",
  tool_call: "Called",
  tool_result: "Result",
  approval: "Asked for approval",
  file: "Attached",
  plan: "Planned",
  search: "Searched",
  budget: "Stopped searching",
  section: "Wrote",
};
const COLLAPSE_ABOVE_LENGTH = 400;

/** Render a session's handle in its colour. */
export function handleView({ name, address = `@${name}`, color_slot: slot }) {
  return element("span", { className: `handle slot-${slot}` }, address);
}

export function attachmentsView(segments) {
  const views = [
    ...segments.filter((segment) => segment.attachment_id).map(attachmentView),
    ...segments.filter(({ type, latitude }) => type === "location" && latitude != null).map(mapLink),
  ];
  return views.length && element("div", { className: "attachments" }, ...views);
}

function attachmentView({ type, attachment_id: id, name }) {
  const link = element("a", { href: client.contentUrl(id), target: "_blank", rel: "noopener" });
  const showAsFile = () => {
    link.className = "chip";
    link.replaceChildren(icon("draft"), element("span", {}, name || "File"));
  };
  if (type === "image") {
    link.append(element("img", { src: link.href, alt: name || "Image", onerror: showAsFile }));
  } else {
    showAsFile();
  }
  if (type !== "audio") return link;
  const player = element("audio", { src: link.href, controls: true, preload: "none" });
  player.ariaLabel = name || "Recording";
  return element("div", { className: "recording" }, player, link);
}

function mapLink({ latitude: mlat, longitude: mlon, name }) {
  const href = `https://www.openstreetmap.org/?${new URLSearchParams({ mlat, mlon })}`;
  const link = { href, className: "chip", target: "_blank", rel: "noreferrer" };
  return element("a", link, icon("location_on"), element("span", {}, name || "Open the map"));
}

/** Render a button as the customer was offered it. Staff cannot press it in their place. */
export function buttonView({ label, value, url }) {
  const link = { href: url, target: "_blank", rel: "noopener noreferrer" };
  const content = /^https?:\/\//i.test(url) ? element("a", link, label, icon("open_in_new")) : label;
  return element("li", { dir: "auto", title: url ?? value }, content);
}

export function buttonsView(segments) {
  const buttons = segments.flatMap((each) => (each.type === "buttons" && each.buttons) || []);
  const list = { className: "offered", ariaLabel: "Buttons" };
  return buttons.length && element("ul", list, ...buttons.map(buttonView));
}

function pressView({ label, value }) {
  const text = value === label ? "Pressed a button" : `Pressed a button: ${value}`;
  return element("p", { className: "pressed" }, icon("touch_app"), text);
}

function quoteView({ text, sender_name: name, sender_id: id }) {
  return element(
    "blockquote",
    { className: "quote" },
    (name || id) && text && element("p", { className: "sender" }, element("bdi", {}, name || id)),
    element("p", { dir: "auto" }, text || "The quoted message is not available."),
  );
}

/** Show the transcripts of a message's recordings in its view. */
export async function showTranscripts(message, view, transcribedIds) {
  for (const { type, attachment_id: id } of message.segments) {
    if (type !== "audio" && !transcribedIds.includes(id)) continue;
    const { text } = await client.request("GET", `/attachments/${id}/text`).catch(() => ({}));
    if (!text || view.querySelector(`[data-transcript="${id}"]`)) continue;
    const words = element("p", { className: "text spoken", dir: "auto", title: "Transcript" }, text);
    words.dataset.transcript = id;
    view.append(words);
  }
}

export function messageView({ id, role, text, segments, sender, envelope, unanswered }) {
  const from = envelope?.source
    ? ["From ", handleView(envelope.source)]
    : [role === "schedule" ? "Scheduled prompt" : sender?.name || sender?.id];
  // A failed or cancelled attempt is reported below its turn, not on the message.
  const stopped = unanswered && !["runner", "cancel"].includes(unanswered.stage);
  const isTakenOver = unanswered?.stage === "takeover";
  const note = stopped && !isTakenOver && `Not answered (${unanswered.stage}). ${unanswered.reason}`;
  return element(
    "div",
    { id: `message-${id}`, className: `message ${role}` },
    from[0] && element("p", { className: "sender" }, ...from),
    ...segments.filter(({ type }) => type === "quote").map(quoteView),
    attachmentsView(segments),
    text && element("p", { className: "text", dir: "auto" }, text),
    ...segments.filter(({ type }) => type === "button_press").map(pressView),
    note && element("p", { className: "outcome" }, note),
  );
}

/** Return false for steps that are shown elsewhere in the turn, or that only serve resuming. */
export function isVisibleStep({ kind, data }) {
  return !["tool_plan", "source", "warning", "no_reply", "transcript"].includes(kind) && !data.resumed;
}

export function stepView({ kind, text, data }) {
  const label = data.failed ? "Failed" : (STEP_LABELS[kind] ?? kind.replaceAll("_", " "));
  const name = element("b", { className: data.failed ? "failed" : "" }, label);
  if (kind === "plan" && data.queries?.length) {
    const queries = data.queries.map((query) => element("li", {}, query));
    name.append(` round ${data.round}`);
    return element("li", {}, name, element("ul", {}, ...queries));
  }
  if (text.length <= COLLAPSE_ABOVE_LENGTH) return element("li", {}, name, " ", text);
  const summary = element("summary", {}, name, " ", `${text.slice(0, 80)}…`);
  return element("li", {}, element("details", {}, summary, element("pre", {}, text)));
}

export function warningView({ code, message }) {
  const text = element("span", { dir: "auto" }, message);
  return element("li", { title: code }, icon("warning"), text);
}

/** Render a tool call that needs approval. Without `onDecide`, it has no buttons. */
export function approvalView(step, onDecide) {
  const button = (label, className, allowed) => {
    const onclick = () => onDecide(step, allowed);
    return disableBriefly(element("button", { type: "button", className, onclick }, label));
  };
  return element(
    "div",
    { className: "approval", role: "group", ariaLabel: "Approval" },
    element("p", {}, "The model wants to call ", element("b", {}, step.data.tool), " with:"),
    element("pre", {}, step.data.arguments),
    onDecide &&
      element("div", {}, button("Allow", "button primary", true), button("Deny", "button", false)),
  );
}
