"""How many wavefronts a warp's request costs. The rules are in docs/reference/bank-model.md."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np

from swizgen.arch import BANKS, INACTIVE, LINE, VECTOR_BYTES, WARP, WORD
from swizgen.arithmetic import Array
from swizgen.banks import copies
from swizgen.banks.copies import ADDRESS_BITS, starts_run
from swizgen.errors import InputError, unknown_name_error
from swizgen.text import join_words

# Words of a pasted PTX instruction that make no difference to its cost.
_PTX_WORDS = re.compile(r"\.(sync|aligned|m8n8|shared(::cta)?|global|volatile)\b")

_LANES = np.arange(WARP)
_MAX_PHASES = 4
_SOURCE_BITS = 64


@dataclass(frozen=True)
class Instruction:
    name: str
    widths: tuple[int, ...]  # the bytes that a lane may move
    lanes: int = WARP  # how many lanes give an address; 0 for TMA and the tensor cores
    merges: bool = True  # lanes that access one word are served by one broadcast
    pairs: bool = False  # lanes that agree in pairs double the size of a phase
    matrix: bool = False
    passes: int = 1  # how many wavefronts each pass through the banks takes
    retries: bool = False  # it serves one lane of each bank, and the others fail and try again
    transposed_bits: int = 0  # the size of the elements that a matrix instruction transposes
    needs_blackwell: bool = False  # so its cost is assumed, and has not been measured

    @property
    def is_copy(self) -> bool:
        return self.name.startswith("cp.async")

    def bypasses_l1(self, size: int) -> bool:
        """Return whether a copy is `.cg`. A plain one is if it can be, as in Triton."""
        return self.name != "cp.async.ca" and size == VECTOR_BYTES

    def check_width(self, size: int) -> None:
        if size not in self.widths:
            allowed = join_words(self.widths, "or")
            raise InputError(f"{self.name} moves {allowed} bytes a lane, not {size}.")


def _matrix_forms(*names: str, rows: int = 8, **traits: Any) -> Iterator[Instruction]:
    """Yield each form for one, two and four matrices, as far as a warp has a lane for each row."""
    for name, count in product(names, (1, 2, 4)):
        if rows * count <= WARP:
            yield Instruction(name.format(count), (16,), rows * count, matrix=True, **traits)


_UNPACKED = "b8x16.b6x16_p32", "b8x16.b4x16_p64"  # fp6 and padded fp4, a byte for each in registers

INSTRUCTIONS = {
    instruction.name: instruction
    for instruction in [
        Instruction("ld", (1, 2, 4, 8, 16), pairs=True),
        Instruction("st", (1, 2, 4, 8, 16)),
        Instruction("cp.async", (4, 8, 16), merges=False),
        Instruction("cp.async.ca", (4, 8, 16), merges=False),
        Instruction("cp.async.cg", (16,), merges=False),
        Instruction("atom.add", (4, 8), merges=False),
        *(
            Instruction(f"atom.{name}", (4,), merges=False)
            for name in ("min", "max", "and", "or", "xor", "inc", "dec")
        ),
        Instruction("atom.exch", (4, 8, 16), merges=False),
        Instruction("atom.popc", (4,)),
        Instruction("atom.cas", (4, 8, 16), merges=False, passes=2),
        Instruction("atom.cast", (4, 8), merges=False, passes=2, retries=True),
        Instruction("tma", (16,), lanes=0),
        Instruction("wgmma", (16,), lanes=0),
        Instruction("tcgen05", (16,), lanes=0, needs_blackwell=True),
        Instruction("tcgen05.trans", (16,), lanes=0, needs_blackwell=True),
        *_matrix_forms("ldmatrix.x{}", "stmatrix.x{}"),
        *_matrix_forms("ldmatrix.x{}.trans", "stmatrix.x{}.trans", transposed_bits=16),
        *_matrix_forms("stmatrix.m16n8.x{}.trans.b8", transposed_bits=8, needs_blackwell=True),
        *_matrix_forms(*(f"ldmatrix.m8n16.x{{}}.{x}" for x in _UNPACKED), needs_blackwell=True),
        *_matrix_forms(
            *(f"ldmatrix.m16n16.x{{}}.trans.{each}" for each in ("b8", *_UNPACKED)),
            rows=16,
            transposed_bits=8,
            needs_blackwell=True,
        ),
    ]
}


def _sort_modifiers(name: str) -> tuple[str, ...]:
    opcode, *modifiers = name.split(".")
    return opcode, *sorted(modifiers)


_BY_MODIFIERS = {_sort_modifiers(name): each for name, each in INSTRUCTIONS.items()}


def parse_op(text: str) -> Instruction:
    """Return the instruction that `text` names, in any letter case."""
    name = str(text).strip().lower()
    name = _PTX_WORDS.sub("", name)
    if re.match(r"(ld|st)\.", name):
        raise InputError(f'{text!r:.60} has a type. Write op = "{name[:2]}", and give its bytes.')
    name = re.sub(r"^wgmma\..*", "wgmma", re.sub(r"^cp\.async\.bulk\.tensor\b.*", "tma", name))
    name = re.sub(r"^tcgen05\.mma\b.*|^umma$", "tcgen05", name).removesuffix(".b16")
    # PTX takes the modifiers of a matrix instruction in any order.
    if not (found := _BY_MODIFIERS.get(_sort_modifiers(name))):
        is_rare = re.search(r"m\d+n\d+|b8", name)
        listed = [
            key
            for key, each in INSTRUCTIONS.items()
            if is_rare or not (each.matrix and each.needs_blackwell)
        ]
        raise unknown_name_error("op", text, listed)
    return found


def hardware_units(instructions: Iterable[Instruction]) -> tuple[str, ...]:
    """Return the names of the instructions that have no lanes, such as "tma" and "wgmma"."""
    return tuple(sorted({each.name for each in instructions if not each.lanes}))


def wavefronts(
    op: str,
    bytes: int,
    addresses: Iterable[int | None],
    sources: Iterable[int | None] | None = None,
) -> int:
    """Return the wavefronts that one warp-wide request costs.

    `addresses` are in bytes, one for each lane, with None for an inactive lane. Lanes past the
    end of the list are inactive. `sources` are the global addresses of a cp.async, with None for
    a lane that writes zeros. Without them only its shared side is counted.

    >>> wavefronts("ld", 4, [4 * lane for lane in range(32)])
    1
    >>> wavefronts("ld", 4, [128 * lane for lane in range(32)])
    32
    >>> rows = [128 * (lane // 4) + 16 * (lane % 4) for lane in range(32)]  # of 64 bytes each
    >>> wavefronts("cp.async", 16, range(0, 512, 16), sources=rows)
    8
    """
    instruction = parse_op(op)
    if not instruction.lanes:
        raise InputError(f"{instruction.name} has no lanes, so it makes no request to count.")
    instruction.check_width(bytes)
    size = int(bytes)
    targets = _check_lanes(addresses, instruction.lanes, size, "address", ADDRESS_BITS)
    if sources is None:
        return int(count_wavefronts(instruction, size, np.array([targets]))[0])
    if not instruction.is_copy:
        raise InputError(f"{instruction.name} has no sources. Only cp.async does.")
    given = _check_lanes(listed := list(sources), WARP, size, "source", _SOURCE_BITS)
    if missing := [lane for lane in range(len(listed), WARP) if targets[lane] != INACTIVE]:
        raise InputError(f"lane {missing[0]} has an address, and the sources end before it.")
    lines = [each // LINE for each in given]  # it matters only which of them are equal
    near = [x if x == INACTIVE else lines.index(x // LINE) * LINE + x % LINE for x in given]
    return int(count_wavefronts(instruction, size, np.array([targets]), np.array([near]))[0])


def _check_lanes(
    given: Iterable[int | None], lanes: int, size: int, kind: str, bits: int
) -> list[int]:
    """Return an address for each of a warp's lanes. Only the first `lanes` may be active."""
    listed, found = list(given), [INACTIVE] * WARP
    if len(listed) > WARP:
        plural = "addresses" if kind == "address" else f"{kind}s"
        raise InputError(f"a warp has {WARP} lanes, and {len(listed)} {plural} were given.")
    for lane, address in enumerate(listed[:lanes]):
        if address is None:
            continue
        if not isinstance(address, Integral) or not 0 <= int(address) < 2**bits:
            raise InputError(f"lane {lane}: {address!r} is not a byte address or None.")
        if address % size:
            raise InputError(f"lane {lane}: {kind} {address} is not aligned to {size} bytes.")
        found[lane] = int(address)
    return found


def count_wavefronts(
    instruction: Instruction, size: int, addresses: Array, sources: Array | None = None
) -> Array:
    """Return the wavefronts of each row of a requests x 32 array of aligned byte addresses."""
    if sources is not None and instruction.bypasses_l1(size):
        return copies.count_bypassing(addresses, sources)
    if sources is not None:
        return copies.count_cached(size, addresses, sources)
    keys = _sorted_keys(instruction, size, addresses)
    counted = keys >= 0
    if instruction.merges:
        counted &= starts_run(keys)
    # An aligned vector covers a fixed group of banks, so groups can stand in for banks.
    groups = LINE // max(size, WORD)
    cells = _phase_numbers(keys) * groups + keys % groups
    load = np.bincount(cells[counted], minlength=len(keys) * _MAX_PHASES * groups)
    return _sum_phases(instruction, load.reshape(-1, _MAX_PHASES, groups).max(axis=2))


def count_ideal(
    instruction: Instruction, size: int, addresses: Array, sources: Array | None = None
) -> Array:
    """Return what each request would cost if only equal addresses ever conflicted."""
    if sources is not None and instruction.bypasses_l1(size):
        # It has no phases, so lanes that are scattered over the warp may need fewer.
        readers = copies.find_readers(addresses, sources)
        lines = -(-(readers != INACTIVE).sum(axis=1) * size // LINE)
        least = np.maximum(lines, bound_by_sources(instruction, size, addresses, sources))
        reads = np.minimum(count_ideal(instruction, size, readers), least)
        fills = count_ideal(instruction, size, addresses) * copies.has_zero_fill(addresses, sources)
        return np.asarray(reads + fills)
    keys = _sorted_keys(instruction, size, addresses)
    depth = np.ones_like(keys)
    if not instruction.merges:
        depth += _LANES - np.maximum.accumulate(np.where(starts_run(keys), _LANES, 0), axis=1)
    cost = np.zeros(len(keys) * _MAX_PHASES, np.int64)
    np.maximum.at(cost, _phase_numbers(keys)[keys >= 0], depth[keys >= 0])
    return _sum_phases(instruction, cost.reshape(-1, _MAX_PHASES))


def bound_by_sources(
    instruction: Instruction, size: int, addresses: Array, sources: Array
) -> Array:
    """Return the least that each copy costs, wherever its targets are moved to."""
    if instruction.bypasses_l1(size):
        readers = copies.find_readers(addresses, sources)
        return copies.bound_bypassing(np.where(readers == INACTIVE, INACTIVE, sources))
    return copies.count_cached(
        size, np.where(addresses == INACTIVE, INACTIVE, _LANES * size), sources
    )


def explain_sources(instruction: Instruction, size: int, addresses: Array, sources: Array) -> str:
    """Return a clause that says why one copy costs what it does."""
    if instruction.bypasses_l1(size):
        return copies.explain_bypassing(addresses, sources)
    return copies.explain_cached(size, addresses, sources)


def lanes_per_phase(instruction: Instruction, size: int, addresses: Array) -> Array:
    """Return how many consecutive lanes make a phase of each request. Only equality matters."""
    lanes = np.full(len(addresses), LINE // max(size, WORD))
    if instruction.pairs and size > WORD:
        lanes[_agree(addresses, 1) | _agree(addresses, 2)] *= 2
    return lanes


def find_busiest_bank(
    instruction: Instruction, size: int, addresses: Array
) -> tuple[int, int, list[int]]:
    """Return the phase and the bank that cost one request the most, and the lanes in conflict."""
    phases = _LANES // lanes_per_phase(instruction, size, addresses[None])
    lanes_by_bank: dict[tuple[int, int], list[int]] = {}
    for lane in np.flatnonzero(addresses != INACTIVE).tolist():
        place = int(phases[lane]), int(addresses[lane]) // WORD % BANKS
        lanes_by_bank.setdefault(place, []).append(lane)

    def load(place: tuple[int, int]) -> int:
        words = addresses[lanes_by_bank[place]] // WORD
        return len(set(words) if instruction.merges else words)

    place = max(lanes_by_bank, key=load)
    return *place, lanes_by_bank[place]


def _sum_phases(instruction: Instruction, passes: Array) -> Array:
    """Return each request's wavefronts, from the passes that each of its phases needs."""
    made = passes.clip(max=1) if instruction.retries else passes
    return np.asarray(instruction.passes * made.sum(axis=1))


def _sorted_keys(instruction: Instruction, size: int, addresses: Array) -> Array:
    """Return each lane's phase and word (or vector) as one number, sorted within each request."""
    phases = _LANES // lanes_per_phase(instruction, size, addresses)[:, None]
    keys = phases << ADDRESS_BITS | addresses // max(size, WORD)
    return np.sort(np.where(addresses == INACTIVE, INACTIVE, keys), axis=1)


def _agree(addresses: Array, distance: int) -> Array:
    """Say whether each lane has the address of lane `l ^ distance`, or either is inactive."""
    partners = addresses[:, _LANES ^ distance]
    same = (addresses == partners) | (addresses == INACTIVE) | (partners == INACTIVE)
    return np.asarray(same.all(axis=1))


def _phase_numbers(keys: Array) -> Array:
    """Return a different number for each phase of each request."""
    return np.arange(len(keys))[:, None] * _MAX_PHASES + (keys >> ADDRESS_BITS)
