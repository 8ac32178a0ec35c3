from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from providers.admin import KeyedAdmin
from research.engines.configured import delete_engine, try_out
from research.models import SearchEngine


@admin.register(SearchEngine)
class SearchEngineAdmin(KeyedAdmin):
    fields = ["name", "kind", "base_url", "api_key", "language"]
    try_out = staticmethod(try_out)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        delete_engine(obj)
