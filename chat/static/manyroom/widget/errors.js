// The messages that a visitor sees when something goes wrong.

import { isUnreachable } from "./outbox.js";
import { language, t } from "./texts.js";

export const CONNECTION_PROBLEMS = {
  reconnecting: () => t("Reconnecting…"),
  unavailable: () => t("The chat is not available at the moment."),
  expired: () => t("Your login has expired. Please reload the page."),
};

/** Return why an outbox entry is not in the conversation, or "" if nothing has gone wrong. */
export function describeProblem({ error, delayedBy, mayBeStored }, isAnonymous) {
  if (delayedBy) return [t("Still trying to send."), cause(delayedBy)].join(" ");
  if (!error) return "";
  const outcome = mayBeStored ? t("This may not have been sent.") : t("Not sent.");
  return `${outcome} ${cause(error)} ${advice(error, isAnonymous)}`.trim();
}

/** Return why a request failed, and when to try again. */
export function describeError(error, isAnonymous) {
  const retryAt = error.retryAt ?? Date.now() + 1000 * error.retryAfter;
  const { status, code, details } = error;
  const reason = code === "rate_limited" && !details?.reason ? t("A limit has been reached.") : cause(error);
  return `${reason} ${advice({ status, code, details, retryAt }, isAnonymous)}`.trim();
}

/** Return why a file cannot be sent. */
export function describeFileError(error, limits) {
  switch (error.code) {
    case "empty":
      return t("The file is empty.");
    case "attachment_too_large":
      return t("The file is larger than {size} MB.", { size: limits.max_bytes / 2 ** 20 });
    default:
      return describeError(error, false);
  }
}

function cause(error) {
  if (error.code === "file_expired") return t("Please attach the file again.");
  if (isUnreachable(error)) {
    return navigator.onLine ? t("The chat cannot be reached.") : t("You are offline.");
  }
  switch (error.details?.reason ?? error.code) {
    case "busy":
      return t("The chat is busy.");
    case "usage_limit":
      return t("This chat has reached its usage limit.");
    case "rate_limited":
      return t("Too many messages have been sent.");
    case "session_archived":
      return t("This conversation has ended.");
    case "invalid_user_token":
      return CONNECTION_PROBLEMS.expired();
    case "not_offered":
      return t("This is not available in this chat.");
    case "too_many_files":
      return t("Files per message: {count} at most.", { count: error.details.limit });
    case "invalid":
      // The server's errors are always in English.
      return language === "en" ? error.message : t("The message is too long, or is not valid.");
    default:
      return CONNECTION_PROBLEMS.unavailable();
  }
}

function advice({ status, code, details, retryAt }, isAnonymous) {
  if (code === "session_archived" && isAnonymous) return t("Please start a new one.");
  // Nobody knows when the site's owner will raise the limit.
  if (details?.reason === "usage_limit") return t("Please try again later.");
  if (status !== 429) return "";
  const seconds = Math.ceil((retryAt - Date.now()) / 1000);
  if (!(seconds > 0)) return t("Please try again.");
  // Translators: {when} is a time such as "in 5 minutes".
  return t("Please try again {when}.", { when: relativeTime(seconds) });
}

function relativeTime(seconds) {
  const [count, unit] = seconds < 55 ? [seconds, "second"] : [Math.ceil(seconds / 60), "minute"];
  return new Intl.RelativeTimeFormat(language).format(count, unit);
}
