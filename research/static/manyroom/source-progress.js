// Refreshes a source's progress while it is being synced. The form below it keeps its edits.

const POLL_MILLISECONDS = 2000;
const panel = () => document.getElementById("source-progress");

while (panel().hasAttribute("data-running")) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  if (document.hidden) continue;
  const response = await fetch(location.href).catch(() => null);
  if (!response || response.status >= 500) continue;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("source-progress");
  if (!fresh) break; // The source was deleted, or the login has expired.
  panel().replaceWith(fresh);
}
