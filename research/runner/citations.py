"""Checking a model's citations and links while its text streams."""

import re
from collections.abc import Iterable

from research.sources import Source, canonical

LONGEST_HOLD = 2500

_CODE = r"(?P<code>(?P<ticks>`+)(?!`).+?(?<!`)(?P=ticks)(?!`))"
_TARGET = r"\(\s*<?(?P<target>(?:[^\s()<>]|\([^\s()]*\))*)>?(?:\s+\"[^\"]*\")?\s*\)"
_LINK = rf"!?\[(?P<label>(?:[^\[\]]|\[[^\[\]]*\])*)\]{_TARGET}"
_NUMBERS = r"[\[【]\^?(?:[Ss]ources? )?(?P<numbers>\d{1,9}(?:\s*[,;\u2013-]\s*\d{1,9})*)[\]】]"
_URL = r"<?(?P<url>(?i:https?://|www\.)[^\s<>`]*[^\s<>`.,;:!?)\]\"'*_])>?"
_MARKUP = re.compile("|".join([_CODE, _LINK, _NUMBERS, _URL]))
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")
_MAY_GO_ON = re.compile(r"\[[^\]]*$|\]\([^)]*$|【[^】]*$|`")
# Scripts without spaces must stream too.
_BREAK = re.compile(r"[\s\u3001\u3002\uff0c]")


class Citations:
    """Passes text on with only the citations of sources that were read, and no other link."""

    def __init__(self, sources: Iterable[Source], unverified: str = "[unverified]") -> None:
        self._unverified = unverified
        self._numbers = {source.number: canonical(source.url) for source in sources}
        self._by_url = {url: number for number, url in self._numbers.items() if url}
        self._line, self._passed, self._fence = "", 0, ""

    def feed(self, text: str) -> str:
        """What can be judged so far."""
        *whole, rest = text.split("\n")
        passed = [self._end_line(line) + "\n" for line in whole]
        self._line += rest
        return "".join(passed) + self._pass_on(self._settled())

    def end(self) -> str:
        return self._end_line("")

    def _end_line(self, rest: str) -> str:
        self._line += rest
        passed = self._pass_on(len(self._line))
        if fence := _FENCE.match(self._line):
            closes = self._fence and fence[1].startswith(self._fence)
            self._fence = "" if closes else self._fence or fence[1]
        self._line, self._passed = "", 0
        return passed

    def _settled(self) -> int:
        """The end of what no later text can turn into a citation, a link or code."""
        line, start = self._line, self._passed
        if len(line) - start > LONGEST_HOLD:
            return len(line)
        end = max((each.end() for each in _BREAK.finditer(line, start)), default=start)
        return start if _MAY_GO_ON.search(re.sub(_CODE, "", line[start:end])) else end

    def _pass_on(self, end: int) -> str:
        text, self._passed = self._line[self._passed : end], end
        if self._fence:
            return text
        pieces = (text[at : at + LONGEST_HOLD] for at in range(0, len(text), LONGEST_HOLD))
        return "".join(_MARKUP.sub(self._checked, piece) for piece in pieces)

    def _checked(self, found: re.Match[str]) -> str:
        if found["code"]:
            return found["code"]
        if found["numbers"]:
            return "".join(dict.fromkeys(map(self._cite, _listed(found["numbers"]))))
        if found["url"]:
            return found[0] if canonical(found["url"]) in self._by_url else f"`{found['url']}`"
        number, label = self._by_url.get(canonical(found["target"])), found["label"].strip("[]")
        if label.isdecimal():
            return self._cite(number or 0)
        label = _MARKUP.sub(self._checked, found["label"])
        return f"{label} [{number}]" if number else label

    def _cite(self, number: int) -> str:
        return f"[{number}]" if number in self._numbers else self._unverified.format(number)


def cited_in(text: str) -> set[int]:
    return {int(number) for number in re.findall(r"\[(\d{1,9})\]", text)}


def _listed(numbers: str) -> Iterable[int]:
    for part in re.split("[,;]", numbers):
        ends = [int(end) for end in re.findall(r"\d+", part)]
        yield from range(ends[0], ends[-1] + 1) if 0 < ends[-1] - ends[0] < 20 else ends
