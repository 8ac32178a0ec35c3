// The widget's texts in the visitor's language. See docs/reference/languages.md.
//
// Give `t()` and `tn()` whole sentences as string literals, so that `make translations` finds them.
// Call them only after `useTexts()`, and so never at the top level of a module.

/** The language that is shown, as a tag for `Intl` and `lang`, and its value for `dir`. */
export let language = "en";
export let direction = "ltr";

let texts = {};
let pluralForms = "";

/** Use the catalogue that came with the widget's configuration. */
export function useTexts(config) {
  ({ language = "en", direction = "ltr", texts = {}, plural_forms: pluralForms = "" } = config);
}

/** Translate an English text, and replace each `{name}` in it with `values.name`. */
export function t(text, values = {}) {
  return fill(typeof texts[text] === "string" ? texts[text] : text, values);
}

/** Like `t()`, for a text whose form depends on `count`. That is also the value of `{count}`. */
export function tn(singular, plural, count, values = {}) {
  // From 100 on, the form depends only on the last two digits.
  const form = pluralForms[count < 100 ? count : 100 + (count % 100)];
  return fill(texts[singular]?.[form] ?? (count === 1 ? singular : plural), { count, ...values });
}

function fill(text, values) {
  return text.replace(/\{(\w+)\}/g, (placeholder, name) => {
    const value = values[name] ?? placeholder;
    return typeof value === "number" ? value.toLocaleString(language) : value;
  });
}
