"""The languages of end users, and Django's catalogues for them.

No language is ever activated, and `USE_I18N` stays off. Each caller names the language that it
wants, so none can leak to another task, the admin site or the API's errors.
"""

from functools import cache
from pathlib import Path
from typing import Any

from django.utils.translation import trans_real

ENGLISH = "en"
LANGUAGES = {
    ENGLISH: "English",
    "ar": "Arabic",
    "zh-hans": "Chinese (simplified)",
    "fr": "French",
    "de": "German",
    "ja": "Japanese",
    "pt": "Portuguese",
    "ru": "Russian",
    "es": "Spanish",
}
RIGHT_TO_LEFT = {"ar"}
LOCALE_DIR = Path(__file__).parent / "locale"

_BY_PRIMARY_TAG = {code.partition("-")[0]: code for code in LANGUAGES}


def language_choices() -> list[tuple[str, str]]:
    return list(LANGUAGES.items())


def preferred_language(accept_language: str) -> str:
    """Return the first of our languages in an `Accept-Language` header, or an empty string."""
    for tag, quality in trans_real.parse_accept_lang_header(accept_language):
        if quality and (code := _BY_PRIMARY_TAG.get(tag.partition("-")[0])):
            return code
    return ""


def translate(language: str, text: str, plural: str = "", count: int = 1) -> str:
    """Return a text in a language. English, or any language that we lack, needs no catalogue."""
    if not _has_catalogue(language):
        return plural if plural and count != 1 else text
    catalogue = trans_real.translation(language)
    return catalogue.ngettext(text, plural, count) if plural else catalogue.gettext(text)


@cache
def widget_texts(language: str) -> dict[str, Any]:
    """Return the widget's catalogue, in the form that its `texts.js` reads."""
    texts: dict[str, Any] = {}
    rule = ""
    if _has_catalogue(language):
        catalogue: Any = trans_real.DjangoTranslation(language, "djangojs", [str(LOCALE_DIR)])
        for source, translation in catalogue._catalog.items():
            if isinstance(source, tuple):
                texts.setdefault(source[0], {})[source[1]] = translation
            elif source:
                texts[source] = translation
        # The rule is sent as a table, because a host page's policy may forbid `eval()`.
        rule = "".join(str(catalogue.plural(count)) for count in range(200))
    direction = "rtl" if language in RIGHT_TO_LEFT else "ltr"
    return {"language": language, "direction": direction, "texts": texts, "plural_forms": rule}


def _has_catalogue(language: str) -> bool:
    return language != ENGLISH and language in LANGUAGES
