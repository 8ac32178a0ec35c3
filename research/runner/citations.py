"""Checking a model's citations and links while its text streams."""

import re
from collections.abc import Iterable, Sequence

from research.sources import Source, canonical

LONGEST_HOLD = 2500

# These run on the event loop, so none may backtrack far.
_CODE = r"(?<![`\\])(?P<code>(?P<ticks>`++).+?(?<!`)(?P=ticks)(?!`))"
_TITLE = r"""(?:\s++(?:"[^"]*+"|'[^']*+'|\([^()]*+\)))?"""
_TARGET = rf"\(\s*+<?(?P<target>(?:[^\s()<>]|\([^\s()]*+\))*+)>?{_TITLE}\s*+\)"
_LINK = rf"!?\[(?P<label>(?:[^\[\]]++|\[[^\[\]]*+\])*+)\]{_TARGET}"
_NUMBERS = r"[\[【]\^?(?:[Ss]ources? )?(?P<numbers>\d{1,9}(?:\s*+[,;\u2013-]\s*+\d{1,9})*+)[\]】]"
URL = r"<?(?P<url>(?i:https?://|www\.)[^\s<>`]*[^\s<>`.,;:!?)\]\"'*_])>?"
_END_OF_A_LINK = r"(?P<stray>\](?=\())"  # Of one that began on an earlier line.
_MARKUP = re.compile("|".join([_CODE, _LINK, _NUMBERS, URL, _END_OF_A_LINK]))
_FENCE = re.compile(r"(\s*+)(`{3,}+(?!.*`)|~{3,})")
_MAY_GO_ON = re.compile(r"\[[^\]]*$|\]\([^)]*$|【[^】]*$|`")
# Scripts without spaces must stream too.
_BREAK = re.compile(r"[\s\u3001\u3002\uff0c]")


class Citations:
    """Passes text on with only the citations of sources that were read, and no other link."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._numbers = {source.number for source in sources}
        self._by_url = {canonical(source.url): source for source in sources if source.url}
        self._line, self._passed, self._next_look = "", 0, 0
        self._fence = self._indent = ""

    def feed(self, text: str) -> str:
        """What can be judged so far."""
        *whole, rest = text.split("\n")
        passed = [self._end_line(line) + "\n" for line in whole]
        self._line += rest
        return "".join(passed) + self._pass_on(self._settled())

    def end(self) -> str:
        """Closes a block of code that is still open, since it would swallow what follows."""
        rest = self._end_line("")
        return f"{rest}\n{self._indent}{self._fence}" if self._fence else rest

    def _end_line(self, rest: str) -> str:
        self._line += rest
        passed = self._pass_on(len(self._line))
        if fence := _FENCE.match(self._line):
            if not self._fence:
                self._indent, self._fence = fence.groups()
            elif fence[2].startswith(self._fence) and not self._line[fence.end() :].strip():
                self._fence = ""
        self._line, self._passed, self._next_look = "", 0, 0
        return passed

    def _settled(self) -> int:
        """The end of what no later text can turn into a citation, a link or code."""
        line, start = self._line, self._passed
        if len(line) - start > LONGEST_HOLD:
            return len(line)
        if len(line) < self._next_look:
            return start
        self._next_look = len(line) + (len(line) - start) // 8  # Or a long hold is quadratic.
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
        if found["stray"]:
            return "] "
        if found["numbers"]:
            return self._cite_all(found[0], found["numbers"])
        if found["url"]:
            source = self._by_url.get(canonical(found["url"]))
            if source is None:
                return f"`{found['url']}`"
            # The source's own spelling: the parts that `canonical` ignores could carry data out.
            return found[0].replace(found["url"], source.url)
        return self._unlinked(found["label"], found["target"])

    def _unlinked(self, label: str, target: str) -> str:
        source, number = self._by_url.get(canonical(target)), label.strip("[]")
        if not number.isdecimal():
            label = _MARKUP.sub(self._checked, label)
            return f"{label} [{source.number}]" if source else label
        if source:
            return f"[{source.number}]"
        if "/" in target or "www." in target.lower():
            return self._cite_all(f"[{number}]", "")
        cited = self._cite_all(f"[{number}]", number)
        return cited if target[:1] in ("", "#") else f"{cited} ({target})"  # As in [1](2020).

    def _cite_all(self, written: str, numbers: str) -> str:
        listed = list(_listed(numbers)) if numbers else [0]
        if len(listed) > 1 and listed[0] == 0:  # [0, 1] and [0-9] cite nothing.
            return written
        cited = (f"[{number}]" if number in self._numbers else "[unverified]" for number in listed)
        return "".join(dict.fromkeys(cited))


class Quotation(Citations):
    """For Markdown that is quoted. Its own footnotes stay as they read, but are not ours."""

    def __init__(self) -> None:
        super().__init__([])

    def _cite_all(self, written: str, numbers: str) -> str:
        return written.replace("[", r"\[").replace("]", r"\]")


def cited_in(text: str) -> set[int]:
    return {int(number) for number in re.findall(r"\[(\d{1,9})\]", text)}


def _listed(numbers: str) -> Iterable[int]:
    for part in re.split("[,;]", numbers):
        ends = [int(end) for end in re.findall(r"\d+", part)]
        yield from range(ends[0], ends[-1] + 1) if 0 < ends[-1] - ends[0] < 20 else ends
