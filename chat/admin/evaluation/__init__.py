"""The admin pages for test sets, cases and runs."""

from chat.admin.evaluation import cases, pipeline_form, runs, sets  # noqa: F401
