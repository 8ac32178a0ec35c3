"""A base's language and embedding model: suggesting, switching and the admin site's buttons."""

from research import local_embeddings
from research.knowledge import bases
from research.knowledge.language import detect_language
from research.local_embeddings import MULTILINGUAL_NAME, NAME
from research.models import Embedding
from tests.support.servers import embeds

GERMAN = "Die Rückerstattung dauert dreißig Tage. Bitte senden Sie uns die Rechnung und das Gerät. "
ENGLISH = (
    "A refund takes thirty days. Please send us the invoice, together with the broken device. "
)
CHINESE = "退款需要在三十天内申请。请把发票和设备一起寄回给我们。我们会尽快处理您的申请。"
LIST = "/admin/research/knowledgebase/"


def press(browser, base, action):
    form = {"action": action, "_selected_action": base, "index": 0, "_from_row": base}
    return str(*browser.post(LIST, form, follow=True).context["messages"])


def test_only_a_clear_language_is_suggested_and_one_click_applies_it(
    tenant, base, operator, monkeypatch
):
    texts = [GERMAN], [CHINESE], ["Guten Tag"], [GERMAN, ENGLISH], ["XR-2000 | 10 | 29.5 " * 20]
    assert [detect_language(each) for each in texts] == ["de", "zh", "", "", ""]

    def suggestion_after(text):
        document = tenant.add_document(base, text)
        tenant.work()
        return tenant.get(path)["suggested_language"], f"{path}/documents/{document}"

    path = f"/knowledge-bases/{base}"
    assert suggestion_after(GERMAN)[0] is None
    assert suggestion_after(GERMAN * 10)[0] == "de"
    suggestion, english = suggestion_after(ENGLISH * 10)
    assert (suggestion, tenant.get(english)["language"]) == (None, "en")
    assert "nothing was changed" in press(operator, base, "use_suggested_language")
    tenant.expect(204, "DELETE", english)

    monkeypatch.setattr(local_embeddings, "is_installed", lambda: False)
    assert "manyroom[embeddings]" in operator.get(f"{LIST}{base}/change/").text
    assert "manyroom[embeddings]" in press(operator, base, "search_by_meaning")
    monkeypatch.setattr(local_embeddings, "is_installed", lambda: True)
    assert NAME in press(operator, base, "search_by_meaning")
    assert "now “de”" in press(operator, base, "use_suggested_language")
    now = tenant.get(path)
    assert (now["embedding_model"], now["suggested_language"]) == (MULTILINGUAL_NAME, None)
    assert now["documents"]["pending"] == 2 and tenant.search(base, "Rechnung")


def test_the_form_picks_the_model(tenant, base, operator, model, monkeypatch):
    def save(**fields):
        page = operator.post(f"{LIST}{base}/change/", {"name": "B", "language": "en", **fields})
        if page.status_code == 200:
            return str(page.context["adminform"].form.errors)
        return tenant.get(f"/knowledge-bases/{base}")["embedding_model"]

    monkeypatch.setattr(local_embeddings, "is_installed", lambda: True)
    provider = {"embedding_provider": tenant.new_provider(model), "embedding_model": "e"}
    assert save(search_by="local", **provider) == NAME
    assert save(search_by="local", language="ru") == MULTILINGUAL_NAME
    assert save(search_by="multilingual") == MULTILINGUAL_NAME
    assert save(search_by="provider", **provider) == save(**provider) == "e"
    assert save(search_by="keywords", **provider) == ""
    assert "Choose the provider" in save(search_by="provider", embedding_model="e")
    monkeypatch.setattr("research.knowledge.vector_index.has_pgvector", lambda: False)
    assert "CREATE EXTENSION vector" in save(search_by="local")


def test_a_large_bases_old_embeddings_are_deleted_in_batches(tenant, base, model, monkeypatch):
    model.embed, path = embeds(lambda text: [1, 2]), f"/knowledge-bases/{base}"
    tenant.change(path, embedding_provider=tenant.new_provider(model), embedding_model="old")
    tenant.add_document(base, "\n\n".join(["1234 " * 90] * 5))
    tenant.work()
    assert len(tenant.rows(Embedding)) == 5
    monkeypatch.setattr(bases, "DELETION_BATCH_SIZE", 2)
    tenant.change(path, embedding_model="new")
    assert not tenant.rows(Embedding) and tenant.search(base, "1234")
    tenant.work_after(2)
    assert len(tenant.rows(Embedding)) == 5
