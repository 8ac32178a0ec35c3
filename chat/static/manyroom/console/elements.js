// Building and updating the page. Strings always become text, never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function icon(name) {
  return element("span", { className: "material-symbols-outlined", ariaHidden: "true" }, name);
}

export function iconButton(name, label, onclick) {
  const properties = { type: "button", className: "icon-button", ariaLabel: label, title: label };
  return element("button", { ...properties, onclick }, icon(name));
}

/** Writing the same text again would make a screen reader repeat it. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Like `replaceChildren`, but nodes that stay keep their focus, selection and scroll. */
export function setChildren(parent, children) {
  const wanted = new Set(children.filter(Boolean));
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

export function timestamp(iso) {
  const date = new Date(iso);
  const now = new Date();
  const year = date.getFullYear() === now.getFullYear() ? undefined : "numeric";
  const text =
    date.toDateString() === now.toDateString()
      ? date.toLocaleTimeString([], { timeStyle: "short" })
      : date.toLocaleDateString([], { day: "numeric", month: "short", year });
  return element("time", { dateTime: iso, title: date.toLocaleString() }, text);
}
