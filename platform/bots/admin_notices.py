"""The fields of a bot's admin page that reword its notices."""

from typing import Any

from django import forms
from django.utils.html import format_html
from unfold.widgets import UnfoldAdminTextareaWidget

from bots.notices import NOTICES, Wording, clean_rewording
from tenants.admin_base.setup import section


class NoticeField(forms.CharField):
    def __init__(self, key: str) -> None:
        self.key, widget = key, UnfoldAdminTextareaWidget({"rows": 2, "dir": "auto"})
        super().__init__(label=NOTICES[key].label, required=False, widget=widget)

    def clean(self, value: Any) -> str:
        return clean_rewording(self.key, super().clean(value).replace("\r\n", "\n"))

    def show_default(self, language: str) -> None:
        default = Wording(language).template(self.key, count=2)
        self.help_text = format_html("Default: <bdi>{}</bdi>", default)


def notice_fields() -> dict[str, NoticeField]:
    return {f"notice__{key}": NoticeField(key) for key in NOTICES}


def notices_section() -> Any:
    title, options = section("Notices", list(notice_fields()))
    description = (
        "Your own words for the bot's fixed texts. Yours are shown in every language, as plain "
        "text, and may use the {placeholders} of the default. An empty field keeps the default."
    )
    return title, options | {"description": description}


class NoticesForm(forms.ModelForm):
    """The base of a bot's form that also has the `notice_fields()`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._keys = {}
        for name, field in self.fields.items():
            if isinstance(field, NoticeField):
                self._keys[name] = field.key
                self.initial[name] = self.instance.notices.get(field.key, "")
                field.show_default(self.instance.language)
            elif name == "language":
                field.required = False  # A script's submission may omit it, and then it is kept.

    def clean(self) -> None:
        sent = {key: name for name, key in self._keys.items() if name in self.data}
        changes = {key: self.cleaned_data.get(name) for key, name in sent.items()}
        # `Bot.clean()` drops the empty ones.
        self.instance.notices = self.instance.notices | changes
