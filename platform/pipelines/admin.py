from django.contrib import admin

from pipelines.models import Pipeline
from tenants.admin_scope import ConfigurationAdmin


@admin.register(Pipeline)
class PipelineAdmin(ConfigurationAdmin):
    fieldsets = [
        (None, {"fields": ["name", "runner", "when_busy"]}),
        ("Model", {"fields": ["provider", "model", "system_prompt"]}),
        ("Aggregation", {"fields": ["aggregation_enabled", "aggregation_delay"]}),
    ]
    list_display = ["name", "runner", "provider", "model", "aggregation_enabled"]
    list_select_related = ["provider"]
    search_fields = ["name"]
