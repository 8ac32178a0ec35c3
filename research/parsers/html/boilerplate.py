"""Remove boilerplate, such as navigation, from a web page. Doubtful elements are kept."""

import re

from lxml.etree import strip_elements
from lxml.html import HtmlElement

from tenants.lib.html import HEADING_LEVELS, HIDDEN_TAGS

# The head is not here, because libxml2 can leave the first elements of the body in it.
_NEVER_CONTENT = {"title", "select", "nav", *HIDDEN_TAGS} - {"noscript"}
_ROLES = {"navigation", "search", "contentinfo", "menu", "menubar"}
_CLASSES = {"navheader", "navfooter", "headerlink", "mw-editsection", "cookie-banner", "skip-link"}
# These words can also name real content, such as a restaurant's menu, so a matching element is
# removed only if most of its text is links.
_POSSIBLE_BOILERPLATE = re.compile(
    r"nav|menu|breadcrumb|sidebar|aside|header|footer|banner|pagination|related"
)


def remove_boilerplate(page: HtmlElement) -> HtmlElement:
    for element in page.iterdescendants():
        if _is_boilerplate(element):
            element.tag = "boilerplate"  # drop_tree() fails on text with a control character.
    strip_elements(page, "boilerplate", with_tail=False)
    mains = page.xpath("//main | //*[@role = 'main']")
    return mains[0] if len(mains) == 1 and text_length(mains[0]) else page


def _is_boilerplate(element: HtmlElement) -> bool:
    tag = element.tag
    if tag in ("body", "main", "article", *HEADING_LEVELS):
        return False
    if tag in _NEVER_CONTENT or element.get("role") in _ROLES:
        # An unclosed tag can contain the whole page.
        return not element.xpath(".//main | .//article")
    if tag == "noscript":
        return text_length(element) < 200  # A short one only asks the visitor to enable scripts.
    classes = element.get("class", "").lower()
    if not _CLASSES.isdisjoint(classes.split()):
        return True
    return (
        tag in ("div", "ul", "ol", "table", "header", "footer", "aside")
        and _POSSIBLE_BOILERPLATE.search(f"{tag} {classes} {element.get('id', '').lower()}")
        is not None
        and not element.xpath(".//h1 | .//main | .//article | self::*[count(.//a) = 1]//h2")
        and sum(map(text_length, element.iter("a"))) * 2 > text_length(element)
    )


def text_length(element: HtmlElement) -> int:
    return sum(map(len, element.text_content().split()))
