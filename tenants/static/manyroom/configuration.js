// Sends the configuration form without leaving the page, so that a preview keeps the chosen file
// and the secrets, which the server never sends back.
const form = document.getElementById("configuration");

form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (form.ariaBusy) return;
  const result = document.getElementById("result");
  const body = new FormData(form, event.submitter);
  form.ariaBusy = "true";
  try {
    const response = await fetch(location.href, { method: "POST", body });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const next = page.getElementById("result");
    if (!next) throw new Error(`The server answered ${response.status} without a result.`);
    result.replaceChildren(...next.childNodes);
    document.getElementById("fields").hidden = !page.getElementById("fields");
  } catch (error) {
    result.textContent = `${error.message} Reload the page, and preview again.`;
  }
  form.ariaBusy = null;
  result.scrollIntoView({ block: "nearest" });
});
