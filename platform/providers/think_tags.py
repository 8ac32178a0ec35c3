from providers.protocol import Reasoning, Text

_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>"}


class ThinkTags:
    """Parts reasoning in think tags from the answer, wherever the chunks are cut.

    Only tags that open the answer count, so a reply may still talk about them.
    """

    def __init__(self) -> None:
        self._held = ""
        self._closing = ""
        self._has_thought = self._answering = False

    def feed(self, text: str) -> list[Text | Reasoning]:
        if self._answering:
            return [Text(text)] if text else []
        self._held += text
        return self._inside() if self._closing else self._before()

    def end(self) -> list[Text | Reasoning]:
        if not self._held:
            return []
        return [Reasoning(self._held) if self._closing else Text(self._held)]

    def _before(self) -> list[Text | Reasoning]:
        start = self._held.lstrip()
        for opening, closing in _TAGS.items():
            if start.startswith(opening):
                self._held, self._closing = start.removeprefix(opening), closing
                return self._inside()
        if any(opening.startswith(start) for opening in _TAGS):
            return []
        text, self._held, self._answering = start if self._has_thought else self._held, "", True
        return [Text(text)]

    def _inside(self) -> list[Text | Reasoning]:
        thought, closed, rest = self._held.partition(self._closing)
        if closed:
            self._held, self._closing, self._has_thought = rest, "", True
            return [Reasoning(thought), *self._before()]
        certain = max(0, len(thought) - len(self._closing))
        self._held = thought[certain:]
        return [Reasoning(thought[:certain])]
