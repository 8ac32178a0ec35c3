"""End users' texts in their language, and a bot's rewordings."""

from pathlib import Path

import pytest
from babel.messages import Catalog
from django.utils import translation

from bots.languages import LANGUAGES, preferred_language, translate, widget_texts
from bots.notices import NOTICES, Wording
from tests import translations
from tests.chat.endpoints.test_widget import Visitor, new_widget
from tests.support.admin_forms import filled_in
from tests.support.servers import model_error, streams

GERMAN_FAILURE = "Darauf konnte ich leider nicht antworten. Bitte versuchen Sie es erneut."


@pytest.mark.parametrize("domain", translations.DOMAINS)
def test_every_text_is_translated_and_compiled(domain):
    template = translations.source_texts(domain)
    assert len(template) > 20
    for locale in translations.LOCALES:
        catalogue = translations.read_catalogue(locale, domain)
        assert not list(translations.problems_in(catalogue, template)), "Run `make translations`."
        compiled = translations.po_path(locale, domain).with_suffix(".mo").read_bytes()
        assert compiled == translations.compiled(catalogue), "Run `make translations`."
        assert "Machine-translated" in catalogue.header_comment
    if domain == "django":
        assert all(notice.text in template for notice in NOTICES.values())
        manual = Path(translations.ROOT, "docs/reference/languages.md").read_text()
        assert [key for key in [*NOTICES, *LANGUAGES] if f"`{key}`" not in manual] == []


def test_wrong_translations_are_found():
    template, russian = Catalog(), Catalog("ru")
    wrong = {
        "Missing": "",
        "Hi {name}": "{nom}",
        ("{count} file", "{count} files"): ("a", "b", "c"),
    }
    for text, translated in wrong.items():
        template.add(text)
        russian.add(text, translated)
    assert len(list(translations.problems_in(russian, template))) == 5


def test_languages_plurals_and_placeholders():
    headers = {"de-CH,en;q=0.5": "de", "it, fr;q=0.2, en;q=0.7": "en", "ZH-tw": "zh-hans"}
    for header, code in (headers | dict.fromkeys(["", "*", "it", "de;q=0", ";;"], "")).items():
        assert preferred_language(header) == code
    for code in set(LANGUAGES) - {"en"}:
        assert Wording(code).text("failure") != NOTICES["failure"].text
    assert translate("removed", "Sources") == "Sources"
    openings = {"en": "This These These", "fr": "Ce Ces Ces", "ar": "هذا هذان هذه"}
    for code, words in openings.items():
        texts = [Wording(code).text("best_passages", count=count) for count in (1, 2, 3)]
        assert [text.split()[0] for text in texts] == words.split()
    russian = widget_texts("ru")
    forms = russian["texts"]["Please keep it to {count} character."]
    words = [forms[int(russian["plural_forms"][n])].split()[-1] for n in (1, 3, 11, 121)]
    assert words == ["символ.", "символа.", "символов.", "символ."]
    # An imported archive can hold rewordings that were never validated.
    odd = Wording("de", {"busy": "{count.__class__} {x} {0} { %s {count}", "failure": 7})
    assert odd.text("busy", count="{x}") == "{count.__class__} {x} {0} { %s {x}"
    assert odd.text("failure") == GERMAN_FAILURE
    assert Wording("de", ["busy"]).text("failure") == GERMAN_FAILURE
    assert translation.gettext("This field is required.") == "This field is required."


def test_a_bot_speaks_its_language_and_is_reworded(tenant, model):
    bot = tenant.new_bot(model, stages=[{"name": "commands"}])
    path, notices = f"/bots/{bot['id']}", {"reset": "Alles *neu*", "busy": " ", "quota": None}
    assert tenant.change(path, language="de", notices=notices)["notices"] == {
        "reset": "Alles *neu*"
    }
    model.script.append(model_error(400))
    for text in ("hi", "/help", "/reset"):
        session = tenant.say(bot, text)["session_id"]
        tenant.work()
    failure, commands, reset = [
        m["text"] for m in tenant.messages(session) if m["role"] == "notice"
    ]
    assert (failure, reset) == (GERMAN_FAILURE, "Alles *neu*")
    assert commands.startswith("/help: diese Liste anzeigen\n/reset: die bisherige")

    for wrong, cause in [
        ({"nope": "x"}, "There is no notice “nope”. Use one of: failure,"),
        ({"handoff_closed": "{day}"}, "has no placeholder {day}. It can use {time}."),
        ({"busy": 1}, "must be a text"),
        ({"busy": "x" * 1001}, "1000 characters"),
        (["busy"], "Give an object"),
    ]:
        error = tenant.refusal(400, "PATCH", path, {"notices": wrong})
        assert error["field"] == "notices" and cause in error["message"]
    refused = tenant.request("PATCH", path, {"language": "xx"}, {"Accept-Language": "de"})
    assert "is not a valid choice" in refused.json()["error"]["message"]

    owner, url = tenant.browser("owner"), f"/admin/bots/bot/{bot['id']}/change/"
    page = owner.get(url, headers={"Accept-Language": "de"}).text
    assert GERMAN_FAILURE in page and "Alles *neu*" in page and "Speichern" not in page
    form = filled_in(owner, url, language="fr", notice__reset="", notice__busy="Un\r\ninstant")
    assert "has no placeholder {x}" in owner.post(url, form | {"notice__quota": "{x}"}).text
    assert owner.post(url, form).status_code == 302
    saved = tenant.get(path)
    assert (saved["language"], saved["notices"]) == ("fr", {"busy": "Un\ninstant"})


def test_research_and_the_agent_use_the_bots_wording(tenant, model):
    base = tenant.create("/knowledge-bases", name="Shop")["id"]
    tenant.add_document(base, "The office is open from nine to five.", title="Office")
    tenant.work()

    def ask(bot, text):
        tenant.change(f"/bots/{bot['id']}", language="de", notices={"sources": "[Mehr]"})
        session = tenant.say(bot, text)["session_id"]
        tenant.work()
        return tenant.messages(session)[-1]["text"]

    listed = "\n\n**\\[Mehr\\]**\n\n- [1] Office"
    quoting = tenant.new_bot(runner="research", knowledge_bases=[base])
    quoted = ask(quoting, "When is the office open?")
    assert quoted.startswith("Diese Textstelle passt") and quoted.endswith(listed)
    assert ask(quoting, "Any zebras?").startswith("Dazu habe ich keine Belege")

    agent = tenant.new_bot(model, knowledge_bases=[base])
    model.script.append(streams("Neun [1] [7]"))
    assert ask(agent, "When is the office open?") == f"Neun [1] [nicht belegt]{listed}"
    ask(agent, "Thanks")
    assert "Neun" in str(model.prompts[-1]) and "Mehr" not in str(model.prompts[-1])


def test_a_widget_follows_each_visitors_language(live):
    bot = new_widget(live, pipeline={"stages": [{"name": "commands"}]}, title="Sources")
    live.change(f"/bots/{bot['id']}", language="fr")
    for asked, shown, direction, greeting, notice, staff in [
        ("ar-EG", "ar", "rtl", "مرحبًا", "لا يوجد ما يمكن إيقافه.", "فريق الدعم"),
        ("it", "fr", "ltr", "Bonjour", "Il n\u2019y a rien à arrêter.", "Service client"),
        ("en-US,de;q=0.9", "en", "ltr", "Hello", "There is nothing to stop.", "Operator"),
    ]:
        visitor = Visitor(live, bot)
        visitor.http.headers["Accept-Language"] = asked
        config = visitor.ask("GET").json()
        assert (config["language"], config["direction"]) == (shown, direction)
        assert config["greeting"].startswith(greeting) and config["title"] == "Sources"
        visitor.say("/stop")
        session = visitor.session
        live.expect(200, "POST", f"/sessions/{session}/takeover", {})
        live.expect(202, "POST", f"/sessions/{session}/replies", {"text": "Hi"})
        _, told, reply = live.messages(session)
        assert (told["text"], reply["sender"]["name"]) == (notice, staff)
