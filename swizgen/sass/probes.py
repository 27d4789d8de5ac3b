"""This module reads the addresses of an emulated block's shared accesses, and logs them."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from swizgen.arch import INACTIVE, LINE, MAX_SHARED_BYTES, WARP
from swizgen.arithmetic import Array
from swizgen.banks.model import count_ideal, count_wavefronts
from swizgen.sass.decoder import Instruction, parse_operand
from swizgen.sass.launch import RANK_SHIFT, SHARED_WINDOW, WINDOW_MASK
from swizgen.sass.log import AccessLog, Logged
from swizgen.sass.machine import UNWRITTEN, Action, Machine
from swizgen.sass.value import WORD_MASK, Cause, Causes, Value, is_assumed

_BUFFER_BYTES = 2**23  # of different requests, after which they are passed to the log
_KEY_OVERHEAD = 100  # the bytes that Python takes for each


class Probes:
    """Probes watch each shared access, and keep what each unknown one depends on."""

    def __init__(self, machine: Machine, log: AccessLog) -> None:
        self.machine, self.log = machine, log
        self.causes: dict[Instruction, Causes] = {}  # of each access that is unknown
        self.source_causes: dict[Instruction, Causes] = {}  # of each copy whose source is
        self.assumes_pointers = False  # some source rests on a pointer that was not given
        self.dependences: dict[Instruction, int] = defaultdict(int)
        self.barriers_passed = np.zeros(len(machine.alive), np.int64)
        self._subjects: dict[Instruction, str] = {}
        # A key is an instruction, whether only its banks are known, and whether its sources are.
        self._counts: dict[tuple[Instruction, bool, bool], Counter[bytes]] = defaultdict(Counter)
        self._buffered_bytes = 0

    def mark_unknown(self, instr: Instruction, what: str, causes: Causes) -> None:
        self._subjects.setdefault(instr, what)
        self.causes[instr] = self.causes.get(instr, causes) | causes

    def count_barrier(self, threads: Array) -> None:
        self.barriers_passed += threads

    def compile_probe(self, instr: Instruction) -> Action:
        """Return an action that logs the instruction's addresses."""
        access, machine = self.log.accesses[instr], self.machine
        guard = machine.compile_operand(instr.guard) if instr.guard else None
        read_address = machine.compile_address(access.address)
        read_source = access.source and machine.compile_address(access.source)
        read_reads = machine.compile_operand(access.reads or parse_operand("PT"))
        lanes = access.model.lanes if access.model else WARP
        gives_address = np.arange(len(machine.alive)) % WARP < lanes
        own_block = machine.launch.geometry.cluster_rank << RANK_SHIFT

        def record(threads: Array) -> None:
            threads = threads & gives_address if lanes < WARP else threads
            if guard:
                condition = guard()
                if causes := condition.causes_in(threads):
                    return self.mark_unknown(instr, "whether it runs", causes)
                self.dependences[instr] |= condition.dependences_in(threads)
                threads = threads & condition.data
            address = read_address()
            offsets = address.data & WINDOW_MASK
            if not access.generic:  # the top byte is the block's rank, or 0; or it is negative
                top = address.data & WORD_MASK & ~WINDOW_MASK
                is_near = (top == own_block) | (top == 0) | (top >> RANK_SHIFT == 0xFF)
                offsets = np.where(is_near, offsets, MAX_SHARED_BYTES)
            else:  # only such an address can point into another block of the cluster
                is_known = not address.causes_in(threads, ~WORD_MASK)
                if is_known or is_assumed(address.causes):
                    threads = threads & (address.data >> 32 == SHARED_WINDOW)
                offsets = np.minimum(address.data - own_block & WORD_MASK, WINDOW_MASK + 1)
            if causes := address.causes_in(threads):
                offsets = address.data % LINE + np.arange(len(threads)) % WARP * LINE
                if not self._is_conflict_free(instr, address, offsets, threads):
                    return self.mark_unknown(instr, "its address", causes)
            self.dependences[instr] |= address.dependences_in(threads)
            addresses = np.where(threads, offsets, INACTIVE).astype(np.int32)
            self.log.observe(instr, addresses, self.barriers_passed)
            key, sources = addresses.tobytes(), b""
            if read_source:
                sources = self._reduce_sources(instr, read_source(), read_reads(), threads)
            return self._count((instr, bool(causes), bool(sources)), key + sources)

        return record

    def _is_conflict_free(
        self, instr: Instruction, address: Value, offsets: Array, threads: Array
    ) -> bool:
        """Return whether the banks are known, and conflict in no rows that data could choose."""
        access = self.log.accesses[instr]
        needed = ~WORD_MASK | LINE - 1 if access.generic else LINE - 1
        is_asked_for = all(each.argument for each in address.causes)
        if is_asked_for or access.source or not access.model or address.causes_in(threads, needed):
            return False
        rows = np.where(threads, offsets, INACTIVE).reshape(-1, WARP)
        request = access.model, access.bytes, rows
        return np.array_equal(count_wavefronts(*request), count_ideal(*request))

    def _reduce_sources(
        self, instr: Instruction, source: Value, reads: Value, threads: Array
    ) -> bytes:
        """Count the sources from the first one's line, so that a loop's requests stay equal."""
        readers = threads & reads.data
        every = reads.causes_in(threads) | source.causes_in(readers)
        self.assumes_pointers |= any(each.is_assumed for each in every)
        if causes := {each for each in every if not each.is_assumed}:
            self.source_causes[instr] = self.source_causes.get(instr, Causes()) | causes
        if instr in self.source_causes:
            return b""
        self.dependences[instr] |= reads.dependences_in(threads) | source.dependences_in(readers)
        sources = np.broadcast_to(source.data, threads.shape)
        origin = sources[readers.argmax()] // LINE * LINE
        return np.where(readers, (sources - origin) & ~3, INACTIVE).astype(np.int32).tobytes()

    def _count(self, kind: tuple[Instruction, bool, bool], key: bytes) -> None:
        counts = self._counts[kind]
        self._buffered_bytes += 0 if key in counts else len(key) + _KEY_OVERHEAD
        counts[key] += 1
        if self._buffered_bytes > _BUFFER_BYTES:
            self._flush()

    def _flush(self) -> None:
        warp_count = len(self.machine.alive) // WARP
        for (instr, banks_only, has_sources), counts in self._counts.items():
            words = np.frombuffer(b"".join(counts), np.int32)
            words = words.reshape(len(counts), -1, warp_count, WARP)
            addresses, sources = words[:, 0].reshape(-1, WARP), None
            if has_sources and instr not in self.source_causes:
                signed = words[:, 1].reshape(-1, WARP).astype(np.int64)
                sources = np.where(signed == INACTIVE, INACTIVE, signed & WORD_MASK)
            warps = np.arange(len(addresses)) % warp_count
            repeats = np.array(list(counts.values()), np.int64).repeat(warp_count)
            self.log.add(instr, Logged(addresses, warps, repeats, sources, banks_only))
        self._counts.clear()
        self._buffered_bytes = 0

    def finish(self) -> None:
        for instr, causes in self.causes.items():
            self.log.unknown[instr] = (
                f"{self._subjects[instr]} depends on {describe_causes(causes)}"
            )
        for instr, bits in self.dependences.items():
            self.log.depends_on[instr] = self.machine.launch.describe_dependences(bits)
        self._flush()


def describe_causes(causes: Iterable[Cause]) -> str:
    """Return the words that follow "depends on". A cause that a user can remove comes first."""
    real = set(causes) - {UNWRITTEN} or {UNWRITTEN}  # idle lanes often hold such a register
    ranked = sorted(real, key=lambda each: (not (each.input or each.argument), each.description))
    first, *others = dict.fromkeys(each.description for each in ranked)
    return first + (f", and on {len(others)} more" if others else "")
