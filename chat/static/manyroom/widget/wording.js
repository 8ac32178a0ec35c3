// What a visitor is told when something goes wrong.

export const TROUBLE = {
  reconnecting: "Reconnecting…",
  unavailable: "The chat is not available at the moment.",
};

export function explain(error) {
  switch (error.code) {
    case "rate_limited":
      return `There have been a lot of messages. Please try again ${after(error.retryAfter)}.`;
    case "session_archived":
      return "This conversation has ended. Please start a new one.";
    case "invalid":
      return error.message;
    default:
      return error.status ? TROUBLE.unavailable : "Please check your connection.";
  }
}

function after(seconds) {
  if (seconds > 2 * 3600) return "later";
  const [count, unit] = seconds < 55 ? [seconds, "second"] : [Math.ceil(seconds / 60), "minute"];
  return new Intl.RelativeTimeFormat("en").format(Math.max(count, 1), unit);
}
