// Renders a model's Markdown, which is untrusted. Elements are built from the parser's tokens, so
// no string is parsed as HTML. Images are not loaded, and links must be http, https or mailto.

import cjkFriendly from "../vendor/markdown-it-cjk-friendly.js";
import markdownIt from "../vendor/markdown-it.js";
import { element, setChildren } from "./dom.js";

const ALLOWED_LINK = /^(https?:\/\/|mailto:)/i;

export class MarkdownRenderer {
  /** The markdown-it parser, to which a subclass may add rules. */
  parser = markdownIt({ html: false, linkify: true, breaks: true }).use(cjkFriendly);
  #properties;

  /** `properties` holds extra element properties for `a` and `pre`, and may word an `imageLabel`. */
  constructor(properties = {}) {
    this.#properties = properties;
    this.parser.validateLink = (url) => ALLOWED_LINK.test(url);
  }

  /** Render into `target`. Unchanged blocks stay, so that a selection survives streaming. */
  render(target, text, env = {}) {
    const blocks = [...this.#build(this.parser.parse(text, env)).children].map((block, index) => {
      block.dir = "auto";
      return target.children[index]?.isEqualNode(block) ? target.children[index] : block;
    });
    setChildren(target, blocks);
  }

  /** Return the node or string for a token that has no closing token. */
  leaf(token) {
    switch (token.type) {
      case "inline":
        return this.#build(token.children);
      case "code_inline":
        return element("code", {}, token.content);
      case "fence":
      case "code_block":
        return element("pre", this.#properties.pre, element("code", {}, token.content));
      case "softbreak":
      case "hardbreak":
      case "hr":
        return element(token.tag);
      case "image":
        // Loading the image would send its host whatever the model put in the URL.
        return this.#link(token.attrGet("src"), imageLabel(token, this.#properties.imageLabel));
      default:
        return token.content;
    }
  }

  #build(tokens) {
    const stack = [document.createDocumentFragment()];
    for (const token of tokens.filter(({ hidden }) => !hidden)) {
      const parent = stack.at(-1);
      // The newlines keep words apart in `textContent`, which is announced to screen readers.
      if (token.block && token.nesting > 0) parent.append("\n");
      if (token.nesting > 0) stack.push(parent.appendChild(this.#container(token)));
      else if (token.nesting < 0) stack.pop();
      else parent.append(this.leaf(token));
      if (token.tag === "br" || (token.block && token.nesting < 0)) stack.at(-1).append("\n");
    }
    return stack[0];
  }

  #container(token) {
    if (token.tag === "a") return this.#link(token.attrGet("href"));
    const node = element(token.tag);
    if (token.attrGet("start") !== null) node.start = token.attrGet("start");
    // A Content Security Policy may forbid the `style` attribute, but it allows this property.
    const alignment = token.attrGet("style")?.split(":")[1];
    if (alignment) node.style.textAlign = alignment;
    return node;
  }

  #link(href, text) {
    const properties = { href, target: "_blank", rel: "noopener noreferrer" };
    return element("a", { ...properties, ...this.#properties.a }, text);
  }
}

export function imageLabel(token, label = (name) => `Image: ${name}`) {
  return label(token.content || token.attrGet("src"));
}
