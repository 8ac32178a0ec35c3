// The indexing progress and the search box on a knowledge base's admin page.

import { element } from "./lib/dom.js";

const POLL_MS = 1000;

const section = document.getElementById("knowledge");
const [form, status, list, progress, indexing, warned, suggestion] = [
  ...["[role=search]", "[role=status]", "ol", "progress"],
  ...["[data-indexing]", "[data-warnings]", "[data-language]"],
].map((selector) => section.querySelector(selector));

async function get(path) {
  const headers = { "X-Workspace": section.dataset.workspace };
  const body = await (await fetch(section.dataset.address + path, { headers })).json();
  if (body.error) throw new Error(body.error.message);
  return body;
}

function showStatus(text) {
  Object.assign(status, { textContent: text ?? "", hidden: !text });
}

function suggestLanguage(code) {
  suggestion.hidden = !code;
  if (!code) return;
  const name = new Intl.DisplayNames("en", { type: "language" }).of(code);
  suggestion.querySelector("b").textContent = `${name} (${code})`;
}

async function pollIndexing() {
  let base;
  try {
    base = await get("");
  } catch (error) {
    return showStatus(`The counts are no longer updated, so reload the page. ${error.message}`);
  }
  const { documents } = base;
  for (const [name, count] of Object.entries(documents)) {
    section.querySelector(`[data-count=${name}]`).textContent = count;
  }
  const done = documents.ready + documents.failed;
  Object.assign(progress, { max: done + documents.pending, value: done });
  indexing.hidden = !documents.pending;
  indexing.querySelector("span").textContent = `${done} of ${progress.max} documents are done.`;
  warned.hidden = !base.documents_with_warnings;
  warned.querySelector("span").textContent = base.documents_with_warnings;
  suggestLanguage(base.suggested_language);
  if (documents.pending) setTimeout(pollIndexing, POLL_MS);
}

function matchView({ document_id: id, document_warnings: warnings, title, heading, page, score, relevant, text }) {
  const href = `${section.dataset.documents}${id}/change/`;
  const verdict = relevant ? "relevant" : "below the relevance floor";
  const details = [page ? `page ${page}` : heading, `score ${score.toFixed(2)}`, verdict].filter(Boolean);
  return element(
    "li",
    {},
    element("a", { href, className: "font-medium text-primary-600 dark:text-primary-500" }, title),
    element("span", { className: "text-xs" }, ` ${details.join(" · ")}`),
    element("p", { className: "break-words mt-1", style: "white-space: pre-wrap", dir: "auto" }, text),
    ...warnings.map(({ message }) => element("p", { className: "mr-caution text-xs" }, message)),
  );
}

form.onsubmit = async (event) => {
  event.preventDefault();
  try {
    const { results, warning } = await get(`/search?${new URLSearchParams(new FormData(form))}`);
    list.replaceChildren(...results.map(matchView));
    list.hidden = !results.length;
    const isAnswered = results.some((match) => match.relevant);
    const problem = results.length ? "No passage is relevant enough for a bot to use." : "No passage matches.";
    showStatus(warning ?? (isAnswered ? "" : problem));
  } catch (error) {
    showStatus(`The search failed. ${error.message}`);
  }
};

suggestLanguage(suggestion.dataset.language);
if (section.dataset.pending !== "0") pollIndexing();
