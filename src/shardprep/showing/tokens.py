"""Decoded tokens, with their special ones, their loss and their cut."""

import itertools
from collections.abc import Iterator

from shardprep.interface.preview import Tokens
from shardprep.showing.markup import Drawn, Html, element, shortened
from shardprep.showing.vocabulary import UNFINISHED, Vocabulary

_BYTES_A_TOKEN = 24
_FEWEST_SHOWN = 32
_LONGEST_TOKEN = 200
_LONGEST_CHARACTER = 4  # In tokens of one byte.


def draw_tokens(tokens: Tokens, vocabulary: Vocabulary, room: int) -> Drawn:
    ids: list[int] = tokens.ids.tolist()
    loss = [False] * len(ids) if tokens.loss is None else tokens.loss.tolist()
    special = {*vocabulary.special, *tokens.special, *tokens.added}
    cut = tokens.cut_at if tokens.truncated else None

    def spelled(span: range) -> Html:
        first = ids[span.start]
        name = tokens.added.get(first) or vocabulary.token(first)
        if name is None or first in special:
            count = [element("small", f" x{len(span):,}")] if len(span) > 1 else []
            return element("b", shortened(name or str(first), _LONGEST_TOKEN), *count, title=first)
        own = ids[span.start : span.stop]
        text = vocabulary.text_after(context(span.start), own).replace("\n", "↵")
        return element("i", shortened(text, _LONGEST_TOKEN), title=" ".join(map(str, own)))

    def context(at: int) -> list[int]:
        """The nearest token before that is whole characters. A stray byte would spoil the next."""
        for number in reversed(ids[max(0, at - 2 * _LONGEST_CHARACTER) : at]):
            if vocabulary.token(number) and UNFINISHED not in vocabulary.text_after([], [number]):
                return [number]
        return []

    def continues(span: range) -> bool:
        """Whether the next token is more of this run of special ones, or of this character."""
        first, following = ids[span.start], ids[span.stop]
        if span.stop == cut or loss[span.stop] != loss[span.start]:
            return False
        if special & {first, following} or None in map(vocabulary.token, (first, following)):
            return first == following
        own = ids[span.start : span.stop]
        return len(own) < 4 * _LONGEST_CHARACTER and vocabulary.text_after([], own).endswith(
            UNFINISHED
        )

    def spans() -> Iterator[range]:
        start = 0
        for stop in range(1, len(ids) + 1):
            if stop == len(ids) or not continues(range(start, stop)):
                yield range(start, stop)
                start = stop

    every, half = list(spans()), max(_FEWEST_SHOWN, room // _BYTES_A_TOKEN) // 2
    hidden = range(every[half].start, every[-half].start) if len(every) > 2 * half else range(0)
    pieces = [(s.start, loss[s.start], spelled(s)) for s in every if s.start not in hidden]
    if hidden:
        pieces.append((hidden.start, False, element("em", f"… {len(hidden):,} not shown …")))
    if cut is not None:
        pieces.insert(0, (cut, False, element("s", f"cut: {tokens.truncated:,} more")))
    pieces.sort(key=lambda piece: piece[0])
    runs = [
        element("mark" if learnt else "span", *(piece[2] for piece in run))
        for learnt, run in itertools.groupby(pieces, lambda piece: piece[1])
    ]
    detail = f"{len(ids):,} token{'' if len(ids) == 1 else 's'}"
    detail += "" if tokens.loss is None else f", {sum(loss):,} with loss (green)"
    reduced = "without its middle" if hidden else ""
    return Drawn(element("div", *runs, class_="tokens"), detail, reduced)
