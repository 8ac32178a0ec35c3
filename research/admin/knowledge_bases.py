"""Admin pages for knowledge bases."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from unfold import widgets

from research import local_embeddings
from research.knowledge import bases
from research.knowledge.vector_index import require_pgvector
from research.local_embeddings import MULTILINGUAL_NAME, check_local_model, local_model_for
from research.models import KnowledgeBase
from tenants.admin_base.bulk_actions import run_for_each
from tenants.admin_base.setup import Conditions, SetUpAdmin
from tenants.errors import Invalid

_REINDEXING = "The documents are being indexed again, and keyword search goes on meanwhile."


class KnowledgeBaseForm(forms.ModelForm):
    search_by = forms.ChoiceField(
        required=False,
        choices=[
            ("keywords", "Keywords only"),
            ("local", "Keywords and meaning, with the local model for this language"),
            ("multilingual", "Keywords and meaning, with the local model for about 50 languages"),
            ("provider", "Keywords and meaning, with a provider's embedding model"),
        ],
        widget=widgets.UnfoldAdminSelectWidget,
        help_text="Search by meaning also finds passages that use other words than the question. "
        "Choose the model for about 50 languages if people ask in another language than the "
        "documents'. A change indexes all documents again.",
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        base = self.instance
        if base.embedding_provider_id:
            self.initial["search_by"] = "provider"
        elif base.embedding_model:
            is_default = base.embedding_model == local_model_for(base.language)
            self.initial["search_by"] = "local" if is_default else "multilingual"
        else:
            self.initial["search_by"] = "keywords"
        self.fields["relevance_floor"].required = False
        self.fields["embedding_provider"].help_text = "An OpenAI-compatible provider."
        self.fields["embedding_model"].help_text = "For example, text-embedding-3-small."

    def clean(self) -> None:
        """Turn the choice into a provider and a model. Without a choice, those fields decide."""
        super().clean()
        data = self.cleaned_data
        choice, language = data.get("search_by"), data.get("language", "")
        if choice == "provider" and not data.get("embedding_provider"):
            self.add_error("embedding_provider", "Choose the provider of the embedding model.")
            data["embedding_model"] = ""
        elif choice and choice != "provider":
            data |= {"embedding_provider": None, "embedding_model": ""}
        local = {"local": local_model_for(language), "multilingual": MULTILINGUAL_NAME}
        try:
            if choice and choice != "keywords":
                require_pgvector()
            if choice in local:
                check_local_model(local[choice], language)
                data["embedding_model"] = local[choice]
        except ValidationError as error:
            self.add_error("search_by", error.messages)  # The model's own field may be hidden.


@admin.register(KnowledgeBase)
class KnowledgeBaseAdmin(SetUpAdmin):
    form = KnowledgeBaseForm
    list_display = ["name", "language", "embedding_model", "passage_count"]
    search_fields = ["name"]
    fields = [
        *("name", "language", "search_by", "embedding_provider", "embedding_model"),
        "relevance_floor",
    ]
    actions = ["search_by_meaning", "use_suggested_language"]
    panel_template = "research/contents.html"
    delete_warning = "Passages that an answer has used stay in that answer's session."
    empty_list_text = "A knowledge base holds documents that a pipeline can search and cite."

    def conditions(self) -> Conditions:
        return {
            name: {"search_by": ["provider"]} for name in ("embedding_provider", "embedding_model")
        }

    def action_applies_to(self, action: str, row: Any) -> bool:
        """Leave out the buttons that the panel shows beside their explanations."""
        is_in_panel = action in ("search_by_meaning", "use_suggested_language")
        return not is_in_panel and super().action_applies_to(action, row)

    def render_change_form(self, request: HttpRequest, context: Any, **options: Any) -> Any:
        if base := options.get("obj"):
            summary, model = bases.summarize_documents(base), local_model_for(base.language)
            context |= {
                "summary": summary,
                "counts": summary.counts,
                "local_model": model,
                "local_megabytes": local_embeddings.MODELS[model].megabytes,
                "missing_extra": not local_embeddings.is_installed()
                and local_embeddings.NOT_INSTALLED,
                "meaning_button": self._action_button("search_by_meaning", "", base),
                "language_button": self._action_button("use_suggested_language", "", base),
            }
        return super().render_change_form(request, context, **options)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        bases.save_base(obj)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        bases.delete_base(obj)

    @admin.action(description="Search by meaning", permissions=["write"])
    def search_by_meaning(self, request: HttpRequest, selected: Any) -> None:
        def enable(base: KnowledgeBase) -> str:
            if model := bases.enable_local_model(base.id):
                return f"Search by meaning is on, with {model}. {_REINDEXING}"
            return "Search by meaning was on already."

        _change_each(request, selected, enable)

    @admin.action(description="Use the documents' language", permissions=["write"])
    def use_suggested_language(self, request: HttpRequest, selected: Any) -> None:
        def change(base: KnowledgeBase) -> str:
            if language := bases.use_suggested_language(base.id):
                return f"The language is now “{language}”. {_REINDEXING}"
            return "The documents suggest no other language, so nothing was changed."

        _change_each(request, selected, change)


def _change_each(
    request: HttpRequest, selected: Any, change: Callable[[KnowledgeBase], str]
) -> None:
    def change_or_refuse(base: KnowledgeBase) -> str:
        try:
            return change(base)
        except ValidationError as error:
            raise Invalid(" ".join(error.messages)) from None

    run_for_each(request, selected.order_by("id"), change_or_refuse)
