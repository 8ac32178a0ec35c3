"""Find what a page hides, strikes out, raises or lowers, by its tags, attributes and own CSS."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tinycss2
from cssselect2 import ElementWrapper, Matcher, SelectorError, compile_selector_list
from lxml.html import HtmlElement

from research.parsers.html.boilerplate import text_length
from tenants.lib.html import OPENER, PANEL, PANEL_TAGS

Style = dict[str, str]

_PROPERTIES = {"display", "visibility", "text-decoration", "vertical-align"}
_HAS_EFFECT = re.compile(r"(?i)display\s*:\s*none|visibility\s*:|line-through|align\s*:\s*su")
# A rule for one of these states shows something that a visitor can open.
_OPEN_STATE = re.compile(
    r":(?:checked|target|hover|focus(?:-within)?)\b|\[open\]"
    r"|\.(?:is-)?(?:active|open|expanded)(?![\w-])"
)
_REFERENCES = (
    "//@aria-controls | //@data-target | //@data-bs-target | //a/@href[starts-with(., '#')]"
)
_MARK = "data-manyroom-unseen"


def mark_unseen(page: HtmlElement) -> None:
    """Mark hidden and struck-out elements, and turn raised and lowered ones into sup and sub.

    This runs before anything is removed, because selectors depend on the whole tree.
    """
    openable = {name.lstrip("#") for names in page.xpath(_REFERENCES) for name in names.split()}
    for element, style in list(_styles(page)):
        if element.tag in ("html", "body"):  # Some pages are hidden until their scripts have run.
            continue
        has_no_box = style.get("display") == "none" or (
            element.get("hidden", "until-found").lower() != "until-found" and "display" not in style
        )
        is_hidden = has_no_box or style.get("visibility") in ("hidden", "collapse")
        if is_hidden and not _can_be_opened(element, openable):
            # A cell that still takes up room keeps its column.
            element.set(_MARK, "element" if has_no_box else "content")
        elif element.tag in ("s", "del", "strike") or "line-through" in style.get(
            "text-decoration", ""
        ):
            element.set(_MARK, "content")
        elif element.tag == "span" and style.get("vertical-align") in ("super", "sub"):
            element.tag = "sup" if style["vertical-align"] == "super" else "sub"


def remove_unseen(root: HtmlElement) -> int:
    """Empty the marked elements, and return how many characters they had."""
    characters = 0
    for element in root.xpath(f".//*[@{_MARK}][not(ancestor::*[@{_MARK}])]"):
        characters += text_length(element)
        if element.get(_MARK) == "element":
            element.tag = "span"
        element.attrib.pop("href", None)
        element.attrib.pop(_MARK)
        element.text = None
        del element[:]
        if element.tag == "img":
            element.tag = "span"
    return characters


def _can_be_opened(element: HtmlElement, openable: set[str]) -> bool:
    """Return whether a hidden element is a tab or a collapsed answer."""
    name = element.get("id", "")
    if (name and name in openable) or element.get("role") == "tabpanel":
        return True
    if re.fullmatch(r"S:\w+", name):  # React sends content like this, and then moves it.
        return True
    if element.tag not in PANEL_TAGS:
        return False
    opener = element.getprevious()
    return bool(PANEL.search(f"{element.get('class', '')} {name}")) or (
        opener is not None
        and bool(
            OPENER.search(opener.get("class", ""))
            or opener.xpath("(. | *)[@aria-expanded][not(@aria-controls)]")
        )
    )


def _styles(page: HtmlElement) -> Iterator[tuple[HtmlElement, Style]]:
    sheets = [
        sheet.text or ""
        for sheet in page.xpath("//style[not(ancestor::noscript | ancestor::template)]")
        if _is_for_screens(sheet.get("media", ""))
    ]
    if not any(map(_HAS_EFFECT.search, sheets)):
        for element in page.iter("*"):
            yield element, _cascade(_declarations(element.get("style", "")))
        return
    matcher = Matcher()
    for sheet in sheets:
        _add_rules(matcher, tinycss2.parse_stylesheet(sheet, True, True), is_conditional=False)
    for wrapper in ElementWrapper.from_html_root(page).iter_subtree():
        element = wrapper.etree_element
        matched = [
            each for *_, pseudo, rule in matcher.match(wrapper) if not pseudo for each in rule
        ]
        yield element, _cascade(matched + _declarations(element.get("style", "")))


def _add_rules(matcher: Matcher, rules: list[Any], *, is_conditional: bool) -> None:
    """Add rules. One that applies only to some screens can show an element, but not hide it."""
    for rule in rules:
        if rule.type == "at-rule" and rule.content:
            is_media = rule.lower_at_keyword == "media"
            condition = tinycss2.serialize(rule.prelude).strip().lower()
            if rule.lower_at_keyword == "layer" or (is_media and _is_for_screens(condition)):
                is_partial = is_conditional or (is_media and condition not in ("screen", "all"))
                inner = tinycss2.parse_rule_list(rule.content, True, True)
                _add_rules(matcher, inner, is_conditional=is_partial)
        elif rule.type == "qualified-rule" and (declarations := _declarations(rule.content)):
            selectors = tinycss2.serialize(rule.prelude)
            showing = [
                (name, setting, is_important)
                for name, setting, is_important in declarations
                if name in ("display", "visibility") and setting not in ("none", "hidden")
            ]
            _add_rule(matcher, selectors, showing if is_conditional else declarations)
            if _OPEN_STATE.search(selectors):
                _add_rule(matcher, _OPEN_STATE.sub(":not(#_)", selectors), showing)


def _add_rule(matcher: Matcher, selectors: str, declarations: list[tuple[str, str, bool]]) -> None:
    # A browser also skips a rule whose selector it does not understand.
    with suppress(SelectorError, NotImplementedError, RecursionError, SyntaxError):
        for selector in compile_selector_list(selectors) if declarations else []:
            matcher.add_selector(selector, declarations)


def _is_for_screens(media: str) -> bool:
    return "print" not in media.lower() or "screen" in media.lower()


def _declarations(source: Any) -> list[tuple[str, str, bool]]:
    """Return the name, value and importance of each declaration that matters here."""
    return [
        (name, tinycss2.serialize(each.value).strip().lower(), each.important)
        for each in (tinycss2.parse_blocks_contents(source, True, True) if source else [])
        if each.type == "declaration"
        and (name := each.lower_name.removesuffix("-line")) in _PROPERTIES
    ]


def _cascade(declarations: list[tuple[str, str, bool]]) -> Style:
    return {name: setting for name, setting, _ in sorted(declarations, key=lambda each: each[2])}
