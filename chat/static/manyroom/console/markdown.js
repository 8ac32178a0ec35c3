// Markdown from a model, which is not to be trusted: no HTML, no images, and only plain links.

import markdownIt from "../vendor/markdown-it.js";
import { setChildren } from "./elements.js";

const markdown = markdownIt({ html: false, linkify: true, breaks: true });
const { escapeHtml } = markdown.utils;

markdown.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);

function openLink(url) {
  return `<a href="${escapeHtml(url)}" target="_blank" rel="noopener noreferrer">`;
}

Object.assign(markdown.renderer.rules, {
  link_open: (tokens, index) => openLink(tokens[index].attrGet("href")),
  // Loading an image would tell its host whatever the model put in the address.
  image(tokens, index) {
    const url = tokens[index].attrGet("src");
    return `${openLink(url)}Image: ${escapeHtml(tokens[index].content || url)}</a>`;
  },
});

/** Blocks that are unchanged stay in place, so text can be selected while the rest streams. */
export function renderMarkdown(target, text) {
  const template = document.createElement("template");
  template.innerHTML = markdown.render(text);
  const blocks = [...template.content.children].map((block, index) => {
    block.dir = "auto";
    return target.children[index]?.isEqualNode(block) ? target.children[index] : block;
  });
  setChildren(target, blocks);
}
