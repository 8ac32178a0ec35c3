"""Stages that decide by who is writing, and how often."""

from datetime import timedelta

from django import forms

from pipelines.stages.protocol import Arrival, LinesField, Stage, Stop

MAX_IDS = 5000


class AccessSettings(forms.Form):
    allow_chats = LinesField(most=MAX_IDS, help_text="If given, only these chat ids are answered.")
    allow_senders = LinesField(
        most=MAX_IDS, help_text="If given, only these sender ids are answered."
    )
    block_chats = LinesField(most=MAX_IDS, help_text="These chat ids are never answered.")
    block_senders = LinesField(most=MAX_IDS, help_text="These sender ids are never answered.")


class Access(Stage):
    label = "Allow and block lists"
    about = "Answer only some chats or senders, by their ids on the network."
    settings_form = AccessSettings

    def inspect(self, arrival: Arrival) -> Arrival:
        for kind, given in (("chat", arrival.chat_id), ("sender", arrival.sender_id)):
            allowed = self.settings[f"allow_{kind}s"]
            if given in self.settings[f"block_{kind}s"]:
                raise Stop(f"Its {kind} is on the block list.")
            if given and allowed and given not in allowed:  # The workspace's own has no id.
                raise Stop(f"Its {kind} is not on the allow list.")
        return arrival


class RateSettings(forms.Form):
    messages = forms.IntegerField(
        min_value=1, max_value=1000, initial=20, help_text="The most that one chat may send."
    )
    seconds = forms.IntegerField(
        min_value=1, max_value=86_400, initial=60, help_text="The time over which they are counted."
    )


class RateLimit(Stage):
    label = "Rate limit for each chat"
    about = "Leave a chat unanswered while it writes too often."
    settings_form = RateSettings

    def inspect(self, arrival: Arrival) -> Arrival:
        messages, seconds = self.settings["messages"], self.settings["seconds"]
        if arrival.surroundings.has_passed(messages, timedelta(seconds=seconds)):
            raise Stop(f"The chat has had its {messages} in {seconds} s.")
        return arrival
