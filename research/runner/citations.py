"""Check the citations and links in a model's text while it streams."""

import re
from collections.abc import Container, Iterable, Sequence

from research.sources import Source, canonical_url

MAX_BUFFER_LENGTH = 2500
GAP_MARKER = "[NOT_COVERED]"
"""An agent writes this if its documents lack the answer. The user never sees it."""
_GAP_MARKER = re.compile(r" ?\[NOT[_ ]COVERED\]", re.IGNORECASE)

# These patterns run on the event loop, so they must not backtrack far.
_CODE = r"(?<![`\\])(?P<code>(?P<ticks>`++).+?(?<!`)(?P=ticks)(?!`))"
_TITLE = r"""(?:\s++(?:"[^"]*+"|'[^']*+'|\([^()]*+\)))?"""
_TARGET = rf"\(\s*+<?(?P<target>(?:[^\s()<>]|\([^\s()]*+\))*+)>?{_TITLE}\s*+\)"
_LINK = rf"!?\[(?P<label>(?:[^\[\]]++|\[[^\[\]]*+\])*+)\]{_TARGET}"
_NUMBERS = r"[\[【]\^?(?:[Ss]ources? )?(?P<numbers>\d{1,9}(?:\s*+[,;\u2013-]\s*+\d{1,9})*+)[\]】]"
URL = r"<?(?P<url>(?i:https?://|www\.)[^\s<>`]*[^\s<>`.,;:!?)\]\"'*_])>?"
_LINK_END = r"(?P<stray>\](?=\())"  # This matches a link that began on an earlier line.
_MARKUP = re.compile("|".join([_CODE, _LINK, _NUMBERS, URL, _LINK_END]))
_FENCE = re.compile(r"(\s*+)(`{3,}+(?!.*`)|~{3,})")
_UNFINISHED_MARKUP = re.compile(r"\[[^\]]*$|\]\([^)]*$|【[^】]*$|`")
# CJK punctuation also counts as a break, so that text without spaces streams too.
_BREAK = re.compile(r"[\s\u3001\u3002\uff0c]")


class CitationFilter:
    """Filters streamed text so that it cites and links only the sources that were read."""

    def __init__(self, sources: Sequence[Source], unverified: str = "unverified") -> None:
        self._unverified = f"[{unverified}]"
        self._numbers = {source.number for source in sources}
        self._by_url = {canonical_url(source.url): source for source in sources if source.url}
        self._line, self._emitted, self._next_scan = "", 0, 0
        self._fence = self._indent = ""

    def feed(self, text: str) -> str:
        """Add text, and return the part that can already be checked."""
        *whole, rest = text.split("\n")
        output = [self._end_line(line) + "\n" for line in whole]
        self._forget_middle()
        self._line += rest
        return "".join(output) + self._emit(self._safe_end())

    def end(self) -> str:
        """Return the remaining text. Close any open code block, which would include later text."""
        rest = self._end_line("")
        return f"{rest}\n{self._indent}{self._fence}" if self._fence else rest

    def _forget_middle(self) -> None:
        """Keep an endless line short. Of what was emitted, only the start can be a code fence."""
        if (excess := self._emitted - MAX_BUFFER_LENGTH) > MAX_BUFFER_LENGTH:
            self._line = self._line[:MAX_BUFFER_LENGTH] + self._line[self._emitted :]
            self._emitted, self._next_scan = MAX_BUFFER_LENGTH, self._next_scan - excess

    def _end_line(self, rest: str) -> str:
        self._line += rest
        output = self._emit(len(self._line))
        if fence := _FENCE.match(self._line):
            if not self._fence:
                self._indent, self._fence = fence.groups()
            elif fence[2].startswith(self._fence) and not self._line[fence.end() :].strip():
                self._fence = ""
        self._line, self._emitted, self._next_scan = "", 0, 0
        return output

    def _safe_end(self) -> int:
        """Return the offset up to which later text cannot form a citation, a link or code."""
        line, start = self._line, self._emitted
        if len(line) - start > MAX_BUFFER_LENGTH:
            return len(line)
        if len(line) < self._next_scan:
            return start
        # Scan less often as the buffer grows, to avoid quadratic time.
        self._next_scan = len(line) + (len(line) - start) // 8
        end = max((each.end() for each in _BREAK.finditer(line, start)), default=start)
        return start if _UNFINISHED_MARKUP.search(re.sub(_CODE, "", line[start:end])) else end

    def _emit(self, end: int) -> str:
        text, self._emitted = self._line[self._emitted : end], end
        if self._fence:
            return text
        pieces = (
            text[at : at + MAX_BUFFER_LENGTH] for at in range(0, len(text), MAX_BUFFER_LENGTH)
        )
        return "".join(_MARKUP.sub(self._rewrite_match, piece) for piece in pieces)

    def _rewrite_match(self, found: re.Match[str]) -> str:
        if found["code"]:
            return found["code"]
        if found["stray"]:
            return "] "
        if found["numbers"]:
            return self._cite_all(found[0], found["numbers"])
        if found["url"]:
            source = self._by_url.get(canonical_url(found["url"]))
            if source is None:
                return f"`{found['url']}`"
            # Use the source's URL, because the parts that `canonical_url` ignores could leak data.
            return found[0].replace(found["url"], source.url)
        return self._replace_link(found["label"], found["target"])

    def _replace_link(self, label: str, target: str) -> str:
        source, number = self._by_url.get(canonical_url(target)), label.strip("[]")
        if not number.isdecimal():
            label = _MARKUP.sub(self._rewrite_match, label)
            return f"{label} [{source.number}]" if source else label
        if source:
            return f"[{source.number}]"
        if "/" in target or "www." in target.lower():
            return self._cite_all(f"[{number}]", "")
        cited = self._cite_all(f"[{number}]", number)
        return cited if target[:1] in ("", "#") else f"{cited} ({target})"  # As in [1](2020).

    def _cite_all(self, written: str, numbers: str) -> str:
        listed = list(_expand_numbers(numbers)) if numbers else [0]
        if len(listed) > 1 and listed[0] == 0:  # [0, 1] and [0-9] are not citations.
            return written
        cited = (
            f"[{number}]" if number in self._numbers else self._unverified for number in listed
        )
        return "".join(dict.fromkeys(cited))


class QuotationFilter(CitationFilter):
    """Filters quoted Markdown. Its own footnotes are escaped, so they do not act as citations."""

    def __init__(self) -> None:
        super().__init__([])

    def _cite_all(self, written: str, numbers: str) -> str:
        return written.replace("[", r"\[").replace("]", r"\]")


class NumberFilter(CitationFilter):
    """Checks only the citations of an agent, whose links may come from its prompt or its tools."""

    def __init__(self, numbers: Container[int], unverified: str = "unverified") -> None:
        super().__init__([], unverified)
        self._citable = numbers
        self.cited: set[int] = set()
        self.has_gap_marker = self.has_text = False

    def _emit(self, end: int) -> str:
        text, markers = _GAP_MARKER.subn("", super()._emit(end))
        self.has_gap_marker |= bool(markers)
        self.has_text |= bool(text.strip())
        return text

    def _rewrite_match(self, found: re.Match[str]) -> str:
        listed = list(_expand_numbers(found["numbers"])) if found["numbers"] else []
        # [0] and [2024] are not citations.
        if not listed or not all(0 < each < 1000 or each in self._citable for each in listed):
            return found[0]
        self.cited.update(each for each in listed if each in self._citable)
        cited = (f"[{each}]" if each in self._citable else self._unverified for each in listed)
        return "".join(dict.fromkeys(cited))


def cited_numbers(text: str) -> set[int]:
    return {int(number) for number in re.findall(r"\[(\d{1,9})\]", text)}


def _expand_numbers(numbers: str) -> Iterable[int]:
    for part in re.split("[,;]", numbers):
        ends = [int(end) for end in re.findall(r"\d+", part)]
        yield from range(ends[0], ends[-1] + 1) if 0 < ends[-1] - ends[0] < 20 else ends
