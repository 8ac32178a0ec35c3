"""Every change to a pipeline makes one revision, which holds no secret and can be restored."""

import pytest
from django.core.exceptions import ValidationError

from pipelines.models import Pipeline, models_with_fallbacks
from pipelines.revisions.settings import build_pipeline, settings_of


def test_a_pipeline_is_built_from_settings_without_saving(tenant, model):
    bot = tenant.new_bot(model)
    with tenant.unit():
        stored = Pipeline.objects.get(id=bot["pipeline"])
        settings = settings_of(stored)
        assert settings_of(build_pipeline(settings)) == settings
        fallback = {"provider": settings["provider"], "model": "spare"}
        built = build_pipeline({"fallbacks": [fallback], "research": {"rounds": 5}}, stored)
        assert [name for _, name in models_with_fallbacks(built)] == [stored.model, "spare"]
        assert (built.research_rounds, settings_of(stored)) == (5, settings)
        for name, value in {
            **{"colour": 1, "system_prompt": None, "temperature": 3, "provider": "x", "tools": 1},
            **{"stages": [1], "research": 1, "fallbacks": [{}], "knowledge_bases": ["x"]},
        }.items():
            with pytest.raises(ValidationError, match=name):
                build_pipeline({name: value}, stored)
    with tenant.unit():
        assert [each.settings for each in stored.revisions.all()] == [settings]
