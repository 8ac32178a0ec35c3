"""Update the .po catalogues from the source, and compile them. `make translations` runs this.

It uses Babel, so it needs no GNU gettext. It lists each text that is still to be translated.
"""

import io
import re
import sys
from gettext import c2py
from pathlib import Path

from babel.messages import Catalog
from babel.messages.extract import extract
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po, write_po
from django.utils.translation import to_locale

from bots.languages import ENGLISH, LANGUAGES, LOCALE_DIR

ROOT = Path(__file__).parent.parent
LOCALES = [to_locale(code) for code in LANGUAGES if code != ENGLISH]
# For each domain: Babel's extractor, the files, and the arguments that hold texts.
DOMAINS = {
    "django": ("python", "platform/bots/**/*.py", {"gettext_noop": None, "counted": (1, 2)}),
    "djangojs": ("javascript", "chat/static/manyroom/widget/**/*.js", {"t": None, "tn": (1, 2)}),
}
HEADER = """\
# Manyroom's texts for end users.
# Machine-translated by a language model. No native speaker has reviewed them.
# After an edit, run `make translations`."""


def source_texts(domain):
    method, pattern, keywords = DOMAINS[domain]
    is_used = re.compile(rf"\b({'|'.join(keywords)})\(".encode())
    template = Catalog()
    for path in sorted(ROOT.glob(pattern)):
        if is_used.search(source := path.read_bytes()):
            options = {"parse_template_string": True, "jsx": False}
            found = extract(method, io.BytesIO(source), keywords, ["Translators:"], options)
            for _, text, comments, _ in found:
                template.add(text, auto_comments=comments)
    return template


def po_path(locale, domain):
    return LOCALE_DIR / locale / "LC_MESSAGES" / f"{domain}.po"


def read_catalogue(locale, domain):
    with po_path(locale, domain).open("rb") as file:
        return read_po(file, abort_invalid=True)


def compiled(catalogue):
    write_mo(output := io.BytesIO(), catalogue)
    return output.getvalue()


def problems_in(catalogue, template):
    """Yield a sentence for each text whose translation is missing, unused or wrong."""
    for message in catalogue:
        if message.id and message.id not in template:
            yield f"{message.id!r} is no longer in the source."
    for source in template:
        if not source.id:
            continue
        message = catalogue.get(source.id)
        forms = [] if message is None or message.id != source.id else _forms(message.string)
        if not (forms and all(forms)) or message.fuzzy:
            yield f"{source.id!r} has no translation."
        elif source.pluralizable and len(forms) != catalogue.num_plurals:
            yield f"{source.id!r} needs {catalogue.num_plurals} forms."
        else:
            wanted = _placeholders(_forms(source.id)[-1])
            for index, form in enumerate(forms):
                # The forms for zero, one and two may spell the number out.
                is_spelled = source.pluralizable and _is_for_one_number(catalogue, index)
                if _placeholders(form) not in (
                    wanted,
                    wanted - {"{count}"} if is_spelled else None,
                ):
                    yield f"{source.id!r} has other placeholders in {form!r}."


def _forms(text):
    return [text] if isinstance(text, str) else list(text)


def _placeholders(text):
    return set(re.findall(r"\{[^{}]*\}", text))


def _is_for_one_number(catalogue, index):
    return list(map(c2py(catalogue.plural_expr), range(200))).count(index) == 1


def update(locale, domain, template):
    path = po_path(locale, domain)
    if path.exists():
        catalogue = read_catalogue(locale, domain)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        names = {"last_translator": "Machine translation", "language_team": "None"}
        catalogue = Catalog(locale, project="Manyroom", version="", fuzzy=False, **names)
        catalogue.header_comment, catalogue.msgid_bugs_address = HEADER, ""
        catalogue.revision_date = catalogue.creation_date
    catalogue.update(template, no_fuzzy_matching=True, update_creation_date=False)
    with path.open("wb") as file:
        write_po(file, catalogue, width=0, sort_output=True, ignore_obsolete=True)
    catalogue = read_catalogue(locale, domain)
    path.with_suffix(".mo").write_bytes(compiled(catalogue))
    return [f"{path.relative_to(ROOT)}: {each}" for each in problems_in(catalogue, template)]


if __name__ == "__main__":
    problems = []
    for domain in DOMAINS:
        template = source_texts(domain)
        problems += [each for locale in LOCALES for each in update(locale, domain, template)]
    sys.exit("\n".join(problems) or None)
