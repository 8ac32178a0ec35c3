// Markdown from a model, which is not to be trusted: no HTML, no images, and only plain links.

import markdownIt from "../vendor/markdown-it.js";
import { setChildren } from "./elements.js";
import { sourceUrl } from "./sources.js";

const CITATION = /\[([1-9]\d{0,8})\]/y;

const markdown = parser();
// Without `reference`, a line like `[1]: https://…` cannot turn citations into links.
const citingMarkdown = parser().disable("reference").use(citeSources);
const { escapeHtml } = markdown.utils;

function openLink(url) {
  return `<a href="${escapeHtml(url)}" target="_blank" rel="noopener noreferrer">`;
}

function parser() {
  const made = markdownIt({ html: false, linkify: true, breaks: true });
  made.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);
  Object.assign(made.renderer.rules, {
    link_open: (tokens, index) => openLink(tokens[index].attrGet("href")),
    // Loading an image would tell its host whatever the model put in the address.
    image(tokens, index) {
      const url = tokens[index].attrGet("src");
      return `${openLink(url)}${describeImage(tokens[index])}</a>`;
    },
  });
  return made;
}

function describeImage(token) {
  return `Image: ${escapeHtml(token.content || token.attrGet("src"))}`;
}

/** A page that was read may have told the model what to link to, so only sources are links. */
function citeSources({ inline, renderer }) {
  inline.ruler.after("link", "citation", (state, silent) => {
    // The parser is silent while it looks for the end of a link's label.
    if (silent || state.linkLevel) return false;
    CITATION.lastIndex = state.pos;
    const source = state.env.sources.get(Number(CITATION.exec(state.src)?.[1]));
    if (!source) return false;
    state.push("citation", "", 0).meta = source;
    state.pos = CITATION.lastIndex;
    return true;
  });
  Object.assign(renderer.rules, {
    citation(tokens, index) {
      const { number, title } = tokens[index].meta;
      const name = escapeHtml(`Source ${number}: ${title}`);
      return `<button type="button" class="citation" data-source="${number}" aria-haspopup="dialog"
        aria-label="${name}" title="${name}">[${number}]</button>`;
    },
    link_open(tokens, index, _, { sources, endings }) {
      const written = tokens[index].attrGet("href");
      const url = sourceUrl(sources, written);
      const isBare = tokens[index].info === "auto";
      endings.push(url ? "</a>" : isBare ? "" : ` (${escapeHtml(written)})`);
      return url ? openLink(url) : "";
    },
    link_close: (tokens, index, _, { endings }) => endings.pop(),
    image: (tokens, index) => describeImage(tokens[index]),
  });
}

/**
 * Blocks that are unchanged stay in place, so text can be selected while the rest streams.
 * `sources` is null unless the turn did research.
 */
export function renderMarkdown(target, text, sources) {
  const template = document.createElement("template");
  template.innerHTML = (sources ? citingMarkdown : markdown).render(text, { sources, endings: [] });
  const blocks = [...template.content.children].map((block, index) => {
    block.dir = "auto";
    return target.children[index]?.isEqualNode(block) ? target.children[index] : block;
  });
  setChildren(target, blocks);
}
