"""This module holds an address space: what it starts with, and the bytes stored in it since."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from swizgen.arch import VECTOR_BYTES, WORD
from swizgen.arithmetic import Array
from swizgen.sass.value import TIMING, WORD_MASK, Cause, Causes, Value, drop_assumptions

MAX_STORED_BYTES = 2**24  # in one address space; past that, what was stored becomes unknown

_PAGE = 2**10
_UNWRITTEN = -1  # in place of a tag
_FULL = Cause(f"memory in which the block has written more than {MAX_STORED_BYTES >> 20} MiB")

Contents = Callable[[Array], Array]  # it returns the byte at each offset


class Span(NamedTuple):
    """A span is a range of addresses, with what is there when the block starts."""

    start: int
    size: int
    contents: Contents | None
    cause: Cause | None = None  # why it is unknown. An assumed pointer has contents as well
    depends_on: int = 0

    @staticmethod
    def holding(start: int, data: bytes, cause: Cause | None = None, depends_on: int = 0) -> "Span":
        return Span(start, len(data), np.frombuffer(data, np.uint8).take, cause, depends_on)


class Tag(NamedTuple):
    """A tag is what a byte keeps of its value, besides its bits."""

    causes: Causes
    depends_on: int


class Memory:
    """A memory is one address space. An access has an aligned address for each thread.

    >>> memory, both = Memory([Span.holding(8, b"\\1\\2")], Cause("garbage")), np.ones(2, bool)
    >>> memory.store(np.array([10, 11]), 1, [Value.known(7)], both)
    >>> [word] = memory.load(np.array([8, 12]), 4, both)
    >>> hex(word.data[0]), word.unknown_mask
    ('0x7070201', array([False,  True]))
    """

    def __init__(self, spans: Sequence[Span], elsewhere: Cause) -> None:
        """Start with these spans, and `elsewhere` between them. A later span hides an earlier."""
        self._spans = [Span(0, 0, None, elsewhere), *spans]
        ranges = np.array([(x.start, x.start + x.size) for x in self._spans], np.int64)
        self._bounds = np.array(sorted(set(ranges.flat)))
        self._owners = np.zeros(len(self._bounds) + 1, np.int32)
        for number, (first, last) in enumerate(self._bounds.searchsorted(ranges, "right")):
            self._owners[first:last] = number
        self._has_contents = np.array([each.contents is not None for each in self._spans])
        # A span's number is also its tag.
        self._tags = [Tag(Causes(filter(None, [x.cause])), x.depends_on) for x in self._spans]
        self._tag_numbers: dict[Tag, int] = {}
        self._lost: Causes | None = None  # why the spans may have been overwritten
        self._is_abandoned = False
        self.depends_on = 0  # what decided which of its bytes were written
        self._clear_pages()

    def holds(self, addresses: Array) -> Array:
        """Return which of these addresses started with known contents."""
        return np.asarray(self._has_contents[self._find_owners(addresses)])

    def load(
        self, addresses: Array, size: int, threads: Array, place: str = "", read_only: bool = False
    ) -> list[Value]:
        """Return each word that is loaded. `place` is added to the cause of an initial unknown."""
        starts = np.broadcast_to(addresses, threads.shape)[threads] & -size
        cells = self._locate(starts)[:, None] + np.arange(size)
        cells = cells % _PAGE if read_only else cells
        data, unknown, tags = self._data[cells], self._unknown[cells], self._stored_tags[cells]
        if (unwritten := tags == _UNWRITTEN).any():
            if self._lost and not read_only:
                unknown[unwritten], tags[unwritten] = 0xFF, self._intern(Tag(self._lost, 0))
            else:
                at = (starts[:, None] + np.arange(size))[unwritten]
                data[unwritten], unknown[unwritten], tags[unwritten] = self._read_spans(at)
        kind, count = f"<u{min(size, WORD)}", max(size // WORD, 1)
        words = np.zeros((2, count, len(threads)), np.int64)
        words[0][:, threads], words[1][:, threads] = data.view(kind).T, unknown.view(kind).T
        loaded = []
        for k in range(count):
            causes, depends_on = self._merge_tags(tags[:, WORD * k : WORD * (k + 1)], place)
            depends_on |= 0 if read_only else self.depends_on
            loaded.append(Value(words[0, k], words[1, k] if causes else None, causes, depends_on))
        return loaded

    def store(self, addresses: Array, size: int, words: Sequence[Value], threads: Array) -> None:
        """Store each thread's words. Of the threads that share an address, the last wins."""
        if self._is_abandoned or not threads.any():
            return
        starts = np.broadcast_to(addresses, threads.shape)[threads] & -size
        if not self._allocate(starts):
            return
        first, part = self._locate(starts)[:, None], min(size, WORD)

        def to_bytes(array: Array) -> Array:
            own = np.broadcast_to(array, threads.shape)[threads] & WORD_MASK
            return np.asarray(own.astype(f"<u{part}").view(np.uint8).reshape(-1, part))

        for k, word in enumerate(words):
            cells, data = first + np.arange(WORD * k, WORD * k + part), to_bytes(word.data)
            causes, depends_on = word.causes_in(threads), word.dependences_in(threads)
            self._data[cells], self._unknown[cells] = data, 0
            self._stored_tags[cells] = self._intern(Tag(Causes(), depends_on))
            if (is_race := self._data[cells] != data).any():
                depends_on |= TIMING
                self._stored_tags[cells[is_race]] = self._intern(Tag(Causes(), depends_on))
            if causes and word.unknown_bits is not None:
                bits = to_bytes(word.unknown_bits)
                cells, bits = cells[bits != 0], bits[bits != 0]
                self._unknown[cells] = bits
                self._stored_tags[cells] = self._intern(Tag(causes, depends_on))

    def invalidate(self, start: int, size: int, causes: Causes) -> None:
        """Make the whole vectors in a range unknown."""
        addresses = start + VECTOR_BYTES * np.arange(size // VECTOR_BYTES)
        words = [Value.unknown(causes)]
        self.store(addresses, VECTOR_BYTES, words * 4, np.ones(len(addresses), bool))

    def invalidate_all(self, causes: Causes, permanent: bool = False) -> None:
        """Make every byte unknown. If `permanent`, later stores make none known again."""
        if not self._is_abandoned:
            self._lost, self._is_abandoned = drop_assumptions(causes), permanent
            if len(self._pages) > 1:
                self._clear_pages()

    def _find_owners(self, addresses: Array) -> Array:
        return np.asarray(self._owners[self._bounds.searchsorted(addresses, "right")])

    def _read_spans(self, addresses: Array) -> tuple[Array, Array, Array]:
        """Return the initial bytes at these addresses, their unknown bits and their tags."""
        owners = self._find_owners(addresses)
        data, unknown = np.zeros((2, len(addresses)), np.uint8)
        for number in _sort_unique(owners):
            span, own = self._spans[number], owners == number
            if span.contents:
                data[own] = span.contents(addresses[own] - span.start)
            unknown[own] = 0xFF if span.cause else 0
        return data, unknown, owners

    def _intern(self, tag: Tag) -> int:
        if tag not in self._tag_numbers:
            self._tag_numbers[tag] = len(self._tags)
            self._tags.append(tag)
        return self._tag_numbers[tag]

    def _merge_tags(self, numbers: Array, place: str) -> Tag:
        merged, all_dependences = Causes(), 0
        for number in _sort_unique(numbers):
            causes, depends_on = self._tags[number]
            if place and number < len(self._spans):
                causes = Causes(x._replace(description=f"{x.description} {place}") for x in causes)
            merged, all_dependences = merged | causes, all_dependences | depends_on
        return Tag(merged, all_dependences)

    # Stored bytes are kept in pages. The first is never written, and stands for the absent ones.

    def _clear_pages(self) -> None:
        self._pages, self._page_starts = np.array([np.iinfo(np.int64).max]), np.zeros(1, np.int64)
        self._data, self._unknown = np.zeros((2, _PAGE), np.uint8)
        self._stored_tags = np.full(_PAGE, _UNWRITTEN, np.int32)

    def _locate(self, addresses: Array) -> Array:
        pages, offsets = np.divmod(addresses, _PAGE)
        at = self._pages.searchsorted(pages)
        return np.asarray(np.where(self._pages[at] == pages, self._page_starts[at], 0) + offsets)

    def _allocate(self, addresses: Array) -> bool:
        """Give each address a page, or else invalidate everything and return False."""
        if not len(absent := addresses[self._locate(addresses) < _PAGE]):
            return True
        new, used = np.array(_sort_unique(absent // _PAGE)), len(self._pages) * _PAGE
        if (needed := used + len(new) * _PAGE) > MAX_STORED_BYTES:
            self.invalidate_all(Causes([_FULL]))
            return False
        if needed > len(self._data):
            more = 0, min(2 * needed, MAX_STORED_BYTES) - len(self._data)
            self._data, self._unknown = np.pad(self._data, more), np.pad(self._unknown, more)
            self._stored_tags = np.pad(self._stored_tags, more, constant_values=_UNWRITTEN)
        at = self._pages.searchsorted(new)
        self._pages = np.insert(self._pages, at, new)
        self._page_starts = np.insert(self._page_starts, at, np.arange(used, needed, _PAGE))
        return True


def _sort_unique(numbers: Array) -> list[int]:
    if numbers.size and (numbers == numbers.flat[0]).all():
        return [int(numbers.flat[0])]
    return sorted(set(numbers.ravel().tolist()))
