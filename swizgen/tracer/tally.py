"""A block's recorded addresses, counted by the bank model for each source line and array."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from swizgen.arch import MOST_SHARED_BYTES
from swizgen.banks.model import INACTIVE, find_busiest_bank
from swizgen.banks.report import RequestCost
from swizgen.banks.requests import batches
from swizgen.tracer.arrays import Shared
from swizgen.tracer.log import Log, Recorded
from swizgen.tracer.places import ends, label, own_places
from swizgen.tracer.report import TracedAccess
from swizgen.tracer.sass import Instr
from swizgen.tracer.touches import Touch


class Site(NamedTuple):
    """What a TracedAccess is counted from."""

    instr: Instr  # the first
    touch: Touch
    arrays: tuple[Shared, ...]  # that its requests reach
    requests: Recorded | None
    unknown: str | None = None


def sites_in(log: Log, arrays: Sequence[Shared]) -> list[Site]:
    """In the order of the source."""
    groups: dict[object, list[Site]] = {}
    for instr, touch in log.touches.items():
        for site in _sites(log, instr, touch, arrays):
            key = ends(instr) or instr.address, touch.op, touch.bytes, site.arrays, site.unknown
            groups.setdefault(key, []).append(site)
    sites = [
        group[0]._replace(requests=None if group[0].unknown else _joined(group))
        for group in groups.values()
    ]
    return sorted(sites, key=lambda site: (own_places(site.instr)[::-1], site.instr.address))


def counted(site: Site) -> TracedAccess:
    places, (op, model, size, *_) = own_places(site.instr), site.touch
    name = label(site.instr)
    array = site.arrays[0] if len(site.arrays) == 1 else None
    file, line = places[0] if places else (None, None)
    found = TracedAccess(name, op, size, array.name if array else None, file, line, places[1:])
    if site.requests is None or model is None:
        return replace(found, unknown=site.unknown)
    addresses, warps, repeats = site.requests
    each, ideals = (
        np.concatenate([function(model, size, batch) for batch in batches(addresses)])
        for function in (costs, ideal_costs)
    )
    at = int((each - ideals).argmax())
    phase, bank, lanes = find_busiest_bank(model, size, addresses[at])
    elements = tuple(array.subscripts(int(addresses[at, x])) for x in lanes) if array else ()
    cost = int(each[at]), int(ideals[at])
    return replace(
        found,
        requests=int(repeats.sum()),
        wavefronts=int(each @ repeats),
        ideal=int(ideals @ repeats),
        worst=RequestCost(None, int(warps[at]), {}, *cost, phase, bank, tuple(lanes), elements),
    )


def _sites(log: Log, instr: Instr, touch: Touch, arrays: Sequence[Shared]) -> Iterator[Site]:
    requests = log.requests(instr)
    if unknown := _obstacle(log, instr, touch, requests):
        yield Site(instr, touch, (), None, unknown)
        return
    addresses = requests.addresses
    lasts = np.where(addresses == INACTIVE, INACTIVE, addresses + touch.bytes - 1)
    edges = np.hstack([addresses, lasts])
    last = max(arrays, key=lambda array: (array.end, -array.start))
    # The compiler may widen a load past the end, as it does to read three floats.
    if ((addresses if touch.op == "ld" else lasts) >= last.end).any():
        yield Site(instr, touch, (), None, f"it runs past the end of {last.name}. Check --block")
        return
    free, reached = edges != INACTIVE, []
    for array in arrays:
        inside = free & (array.start <= edges) & (edges < array.end)
        free &= ~inside
        reached.append(inside.any(axis=1))
    patterns = np.transpose(reached)
    for pattern in np.unique(patterns, axis=0):
        which = (patterns == pattern).all(axis=1)
        touched = tuple(array for array, is_in in zip(arrays, pattern, strict=True) if is_in)
        yield Site(instr, touch, touched, Recorded(*(each[which] for each in requests)))


def _obstacle(log: Log, instr: Instr, touch: Touch, requests: Recorded) -> str | None:
    if touch.op == "call" and (instr in log.doubts or len(requests.addresses)):
        return "this call is not followed. It is through a pointer, or comes of -G or -rdc=true"
    if instr in log.doubts:
        what, causes = log.doubts[instr]
        first, *others = sorted(cause.what for cause in causes)
        return f"{what} depends on {first}{f', and on {len(others)} more' * bool(others)}"
    given = requests.addresses[requests.addresses != INACTIVE]
    if len(given) and touch.model is None:
        return f"the bank model has no rule for {instr.mnemonic}"
    if (given % touch.bytes).any():
        return f"an address is not a multiple of {touch.bytes}, so the GPU would fault"
    if (given >= MOST_SHARED_BYTES).any():
        return "an address is outside this block's shared memory"
    return None


def _joined(group: list[Site]) -> Recorded:
    parts = zip(*(site.requests for site in group if site.requests), strict=True)
    return Recorded(*map(np.concatenate, parts))
