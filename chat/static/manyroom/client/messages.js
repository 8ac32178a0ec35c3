// Groups a session's loaded messages into turns, and applies the events that edit them.

/** Return the turns. A reply is in its question's turn, even if other messages came between. */
export function groupIntoTurns({ messages, attempts, activeAttemptId }, drafts) {
  const turns = new Map();
  const turnOf = (id, attempt = null) => {
    const draft = drafts.get(id)?.text ?? "";
    if (!turns.has(id)) turns.set(id, { id, attempt, messages: [], draft });
    return turns.get(id);
  };
  for (const message of [...messages.values()].sort((a, b) => a.position - b.position)) {
    const turn = turnOf(message.attempt_id ?? message.id, attempts.get(message.attempt_id));
    turn.messages.push(message);
    if (message.role === "assistant") turn.draft = "";
  }
  const active = attempts.get(activeAttemptId);
  if (active) turnOf(active.id, active);
  return [...turns.values()];
}

/** Apply an event that edits messages. Any other event changes nothing. */
export function editMessages(messages, type, data) {
  const segments = messages.get(data?.message_id)?.segments ?? [];
  if (type === "quotes.deleted") {
    data.indexes.forEach((index) => (segments[index] = { type: "quote", text: "" }));
  } else if (type === "quotes.relinked") {
    const quotes = segments.filter((each) => Object.hasOwn(data.new_ids, each.message_id));
    quotes.forEach((quote) => (quote.message_id = data.new_ids[quote.message_id]));
  } else if (type === "messages.unanswered") {
    const { message_ids: ids, ...unanswered } = data;
    ids.forEach((id) => Object.assign(messages.get(id) ?? {}, { unanswered }));
  }
}
