// Renders a reply's Markdown, with its citations. A research reply may link only to sources.

import { element } from "../lib/dom.js";
import { imageLabel, MarkdownRenderer } from "../lib/markdown.js";
import { sourceUrl } from "./sources.js";

const CITATION = /\[([1-9]\d{0,8})\]/y;
const TABLE_ROW = /^ {0,3}\|.*\|\s*$/;
const DELIMITER_ROW = /^[\s|:]*-[\s|:-]*$/;

class CitingRenderer extends MarkdownRenderer {
  constructor() {
    super();
    // With this rule, a line such as `[1]: https://…` would turn citations into links.
    this.parser.disable("reference");
    this.parser.inline.ruler.after("link", "citation", parseCitation);
  }

  leaf(token) {
    return token.type === "citation" ? citationButton(token.meta) : super.leaf(token);
  }
}

class ResearchRenderer extends CitingRenderer {
  constructor() {
    super();
    this.parser.core.ruler.push("restrict_links", restrictLinks);
  }

  leaf(token) {
    return token.type === "image" ? imageLabel(token) : super.leaf(token);
  }
}

/** Renders a source's own Markdown. Its lines may be wrapped, and a link is only its label. */
class PassageRenderer extends MarkdownRenderer {
  constructor() {
    super();
    this.parser.disable("reference").validateLink = () => true;
    this.parser.core.ruler.push("hide_links", ({ tokens }) => {
      for (const token of tokens.flatMap(({ children }) => children ?? [])) {
        if (token.type === "softbreak") Object.assign(token, { type: "text", tag: "", content: " " });
        if (token.tag === "a") token.hidden = true;
      }
    });
  }

  render(target, text) {
    super.render(target, this.#withTableHeaders(text));
  }

  leaf(token) {
    return token.type === "image" ? imageLabel(token) : super.leaf(token);
  }

  /** Give an empty header to rows that have none, because the passage begins inside their table. */
  #withTableHeaders(text) {
    const lines = text.split("\n");
    for (const { type, level, map } of this.parser.parse(text, {}).reverse()) {
      if (type !== "paragraph_open" || level) continue;
      const rows = lines.slice(...map);
      if (!isTable(rows.join("\n"))) continue;
      const columns = Math.max(...rows.map((row) => row.split(/(?<!\\)\|/).length - 2));
      const header = [`|${" |".repeat(columns)}`, `|${"-|".repeat(columns)}`];
      lines.splice(map[0], DELIMITER_ROW.test(rows[0]) ? 1 : 0, ...header);
    }
    return lines.join("\n");
  }
}

function isTable(paragraph) {
  const lines = paragraph.trim().split("\n");
  return lines.every((line) => TABLE_ROW.test(line));
}

/** Parse `[3]` as a citation, if the turn has a source with that number. */
function parseCitation(state, silent) {
  // `silent` is true while the parser looks for the end of a link's label.
  if (silent || state.linkLevel) return false;
  CITATION.lastIndex = state.pos;
  const source = state.env.sources.get(Number(CITATION.exec(state.src)?.[1]));
  if (!source) return false;
  state.push("citation", "", 0).meta = source;
  state.pos = CITATION.lastIndex;
  return true;
}

/** Turn links to anything but a source into text. A fetched page may have dictated them. */
function restrictLinks({ tokens, env }) {
  const openLinks = [];
  for (const token of tokens.flatMap(({ children }) => children ?? [])) {
    if (token.type === "link_open") openLinks.push(token);
    if (token.type !== "link_close") continue;
    const link = openLinks.pop();
    const href = link.attrGet("href");
    const url = sourceUrl(env.sources, href);
    if (url) {
      link.attrSet("href", url);
    } else {
      // The URL follows the label, unless the label is the URL.
      const content = link.info === "auto" ? "" : ` (${href})`;
      link.hidden = true;
      Object.assign(token, { type: "text", tag: "", nesting: 0, content });
    }
  }
}

function citationButton({ number, title }) {
  const label = `Source ${number}: ${title}`;
  const properties = { type: "button", className: "citation", ariaHasPopup: "dialog" };
  const button = element("button", { ...properties, ariaLabel: label, title: label }, `[${number}]`);
  button.dataset.source = number;
  return button;
}

const plainRenderer = new MarkdownRenderer();
const citingRenderer = new CitingRenderer();
const researchRenderer = new ResearchRenderer();
const passageRenderer = new PassageRenderer();

/**
 * Render `text` into `target`. `sources` is null unless the turn has any or did research.
 * An agent keeps its links, which may come from its prompt, its tools or a passage.
 */
export function renderMarkdown(target, text, sources, isAgent = false) {
  const withSources = isAgent ? citingRenderer : researchRenderer;
  (sources ? withSources : plainRenderer).render(target, text, { sources });
}

/** Return the blocks of a source's passage. In one that is not Markdown, only tables are parsed. */
export function passageBlocks({ text, isMarkdown }) {
  return (isMarkdown ? [text] : text.split(/\n\s*\n/)).map((part) => {
    if (!isMarkdown && !isTable(part)) return element("p", { className: "typed" }, part);
    const block = element("div", { className: "markdown" });
    passageRenderer.render(block, part);
    return block;
  });
}
