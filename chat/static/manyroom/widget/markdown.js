// Markdown as elements built from the parser's tokens. No string is ever read as HTML.

import { element, setChildren } from "../console/elements.js";
import markdownIt from "../vendor/markdown-it.js";

const parser = markdownIt({ html: false, linkify: true, breaks: true });
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);

/** Blocks that are unchanged stay in place, so text can be selected while the rest streams. */
export function renderMarkdown(target, text) {
  const fresh = [...build(parser.parse(text, {})).children];
  const kept = fresh.map((block, index) => {
    block.dir = "auto";
    return block.isEqualNode(target.children[index] ?? null) ? target.children[index] : block;
  });
  setChildren(target, kept);
}

function build(tokens) {
  const open = [document.createDocumentFragment()];
  for (const token of tokens.filter(({ hidden }) => !hidden)) {
    if (token.nesting > 0) open.push(open.at(-1).appendChild(container(token)));
    else if (token.nesting < 0) open.pop();
    else open.at(-1).append(leaf(token));
  }
  return open[0];
}

function container(token) {
  if (token.tag === "a") return link(token.attrGet("href"));
  const made = element(token.tag);
  if (token.attrGet("start")) made.start = token.attrGet("start");
  const alignment = token.attrGet("style")?.split(":")[1];
  if (alignment) made.style.textAlign = alignment;
  return made;
}

function leaf(token) {
  switch (token.type) {
    case "inline":
      return build(token.children);
    case "code_inline":
      return element("code", {}, token.content);
    case "fence":
    case "code_block":
      return element("pre", { tabIndex: 0 }, element("code", {}, token.content));
    case "softbreak":
    case "hardbreak":
    case "hr":
      return element(token.tag);
    case "image": // Loading it would tell its host whatever the model put in the address.
      return link(token.attrGet("src"), `Image: ${token.content || token.attrGet("src")}`);
    default:
      return token.content;
  }
}

function link(href, text) {
  return element("a", { href, target: "_blank", rel: "noopener noreferrer nofollow" }, text);
}
