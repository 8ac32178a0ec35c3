"""Reduces blocks to what a network can show, and defuses what it would act on."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby

from bots.markup.blocks import CODE, Block, Frame, Mark, Run, link_of, spelled_out, text_of
from bots.markup.rendering import render
from bots.markup.syntax import BREAKER, Dialect
from bots.markup.tables import monospaced

_INSIDE = r"[\w!#$%&'*+,./:;=?@~-]"
# An address in running text has balanced brackets and leaves out the sentence's punctuation.
ADDRESS = re.compile(rf"https?://(?:{_INSIDE}|\({_INSIDE}*\))+(?<![!'*,.:;?~])", re.IGNORECASE)
LINKABLE = re.compile(
    r'(?:https?://[a-z0-9][a-z0-9._-]*(?::\d+)?(?![^/?#])|mailto:[^@]+@)[^\s"<>|`\\]*',
    re.IGNORECASE,
)
MAX_LINK_LOAD = 0.9


def fit(blocks: list[Block], dialect: Dialect) -> Iterator[Block]:
    syntax = dialect.syntax
    for block in blocks if "table" in syntax.templates else without_tables(blocks):
        runs: Iterable[Run] = block.runs
        if re.fullmatch(r"h\d", block.kind) and block.kind not in syntax.templates:
            runs = (Run(text, tuple(dict.fromkeys((Mark("strong"), *on)))) for text, on in runs)
        if block.kind != "pre":
            runs = with_addresses_linked(with_links_checked(runs, dialect), dialect)
        if not syntax.nests:
            runs = (Run(run.text, permitted_marks(run, dialect)) for run in runs)
        if block.kind != "pre" or not dialect.code_is_inert:
            runs = defused(list(runs), dialect)
        frames = block.frames if syntax.nests else with_one_quote(block.frames)
        yield Block(block.kind, list(runs), frames, block.begins, block.language)


def without_tables(blocks: list[Block]) -> Iterator[Block]:
    for table, group in groupby(blocks, lambda block: block.kind == "tr" and block.frames[-1]):
        rows = list(group)
        yield from [monospaced(rows)] if table else rows


def with_one_quote(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Quotes do not nest on these networks, and must begin their line."""
    quotes = [frame for frame in frames if frame.kind == "blockquote"]
    return (*quotes[:1], *(frame for frame in frames if frame.kind != "blockquote"))


def usable_link(label: str, address: str, around: tuple[Mark, ...], dialect: Dialect) -> Run | None:
    """The link as it can be written, unless it is forbidden or would not fit a message."""
    safe = dialect.control.sub(lambda found: found[0].replace("@", "%40"), address)
    if not (LINKABLE.fullmatch(address) and safe.lower().startswith(dialect.schemes)):
        return None
    if dialect.control.search(safe) or (label != address and "://" in label):
        return None  # The latter would pass one address off as another.
    link = Run(safe if label == address else label, (*around, Mark("link", safe)))
    least = link if label == address else link._replace(text=label[:1])
    return link if dialect.load(render([Block("p", [least])], dialect)) <= MAX_LINK_LOAD else None


def with_links_checked(runs: Iterable[Run], dialect: Dialect) -> Iterator[Run]:
    for link, group in groupby(runs, link_of):
        if link is None:
            yield from group
            continue
        parts = list(group)
        label = text_of(parts)
        around = parts[0].marks[: parts[0].marks.index(link)]
        usable = usable_link(label, link.address, around, dialect)
        if usable is None:
            yield from (Run(text, tuple(m for m in marks if m != link)) for text, marks in parts)
            yield Run(spelled_out(label, link.address), around)
        elif label == link.address:
            yield usable
        else:
            for text, marks in parts:
                yield Run(text, tuple(usable.marks[-1] if m == link else m for m in marks))


def with_addresses_linked(runs: Iterable[Run], dialect: Dialect) -> Iterator[Run]:
    """Makes links of addresses in running text, which escaping would otherwise spoil."""
    for marks, group in groupby(runs, lambda run: run.marks):
        text, done = text_of(group), 0
        if "://" in text and CODE not in marks and not link_of(Run(text, marks)):
            for found in ADDRESS.finditer(text):
                if link := usable_link(found[0], found[0], marks, dialect):
                    yield Run(text[done : found.start()], marks)
                    yield link
                    done = found.end()
        yield Run(text[done:], marks)


def permitted_marks(run: Run, dialect: Dialect) -> tuple[Mark, ...]:
    """Code stands alone: Telegram says so, and elsewhere its content could end the outer mark."""
    link = link_of(run)
    if link is None:
        return (CODE,) if CODE in run.marks else run.marks
    at = run.marks.index(link)
    templates = dialect.syntax.templates
    # Likewise, an underscore in the address would end the italics around it.
    around = (m for m in run.marks[:at] if templates.get(m.kind, " ")[0] not in link.address)
    within = (m for m in run.marks[at + 1 :] if m != CODE and dialect.syntax.styled_labels)
    return (*around, link, *within)


def defused(runs: list[Run], dialect: Dialect) -> Iterator[Run]:
    """Looks at the text as it is read, so that neither marks nor cuts can hide a ping."""
    places = deque(found.end() for found in dialect.control.finditer(text_of(runs)))
    offset = 0
    for run in runs:
        cuts = [0]
        while places and places[0] <= offset + len(run.text):
            cuts.append(places.popleft() - offset)
        offset += len(run.text)
        if len(cuts) > 1 and not (dialect.code_is_inert and CODE in run.marks):
            pieces = (run.text[a:b] for a, b in zip(cuts, [*cuts[1:], None], strict=True))
            yield Run(BREAKER.join(pieces), run.marks)
        elif run.text:
            yield run
