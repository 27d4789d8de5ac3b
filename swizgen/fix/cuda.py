"""This module lists what may be changed in a kernel's CUDA source, and compiles the changes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from swizgen.arch import LINE
from swizgen.arithmetic import round_up
from swizgen.errors import InputError
from swizgen.fix.addresses import propose_address_swizzles
from swizgen.fix.candidates import NO_GAIN, Candidate, Pattern, Target, list_conflicting
from swizgen.fix.cute import is_cute, list_cute_targets
from swizgen.fix.editing import Editor
from swizgen.fix.guards import guard_swizzle, has_launch_size, list_launches, note_padding
from swizgen.fix.paddings import Growth, Padder, propose_padded_swizzles
from swizgen.fix.subjects import Subject, find_dynamic_bytes, find_spare_bytes, mirror
from swizgen.fix.swizzles import propose_swizzles
from swizgen.source.files import SourceFile
from swizgen.source.syntax import ObstacleError
from swizgen.trace.arrays import SharedArray
from swizgen.trace.compiling import compile_source
from swizgen.trace.counting import AccessGroup
from swizgen.trace.frontends.traceable import CudaKernels, Traceable
from swizgen.trace.program import open_build
from swizgen.trace.source_conditions import Conditions, check_subscripts, find_conditions
from swizgen.trace.source_uses import Part, SourceReader

_DYNAMIC = "it would outgrow the launch's dynamic shared memory."

Groups = Sequence[AccessGroup]


class CudaSubject(Subject):
    @cached_property
    def reader(self) -> SourceReader:
        kernel = self.before.kernel
        assert kernel.build.origin
        return SourceReader(
            kernel, kernel.build.origin, self.before.trace.block, self.before.log.executed
        )

    @property
    def files(self) -> Mapping[str, SourceFile]:
        return self.reader.sources.files

    def open_copy(self, folder: Path) -> Traceable:
        main, options = self.reader.origin
        copies = [mirror(folder, each) for each in options.includes]
        for each in copies:
            each.mkdir(parents=True, exist_ok=True)
        # What was not copied is found in the original folders, which come last.
        beside = dict.fromkeys(each.path.parent for each in self.files.values())
        headers = (mirror(folder, x) if str(x) in self.files else x for x in options.headers)
        options = options._replace(
            includes=[*copies, *options.includes, *beside], headers=[*headers]
        )
        path = mirror(folder, main.path)
        program = open_build(compile_source(path, path.read_bytes(), options, self.name))
        return CudaKernels(program).pick(
            self.symbol if self.symbol in program.symbols else self.name
        )

    def list_targets(self) -> list[Target]:
        targets, has_tensors = list[Target](), False
        for array, groups, _ in list_conflicting(self.before):
            try:
                with self.reader.explain_obstacles():
                    found = [*self._list_parts(array, groups)]
            except InputError as error:
                found = [Target((array.name,), obstacles=[f"It is left as it is, since {error}"])]
            if is_cute(self.before.kernel) and not any(each.candidates for each in found):
                has_tensors = True
            else:
                targets += found
        return targets + (list_cute_targets(self.before, self.reader) if has_tensors else [])

    def _list_parts(self, array: SharedArray, groups: Groups) -> Iterator[Target]:
        editor = Editor(self.reader.instances[0])
        for part in self.reader.list_parts(array, groups):
            pattern = Pattern(groups, part.start, part.end)
            if pattern.excess <= 0:
                continue
            candidates, reasons = list[Candidate](), dict[str, list[str]]()
            with suppress(ObstacleError):  # the reason for subscripts is the clearer
                size = self._find_size(part, editor)
                found = propose_address_swizzles(part, pattern, size, editor)
                candidates += [guard_swizzle(x, part, Conditions([], None), editor) for x in found]
            swizzle = "swizzle of subscripts" if candidates else "swizzle"
            for noun, propose in (swizzle, self._swizzle), ("padding", self._pad):
                try:
                    with self.reader.explain_obstacles():
                        found = propose(part, groups, pattern, editor)
                    if not found:
                        raise InputError(NO_GAIN)
                    candidates += found
                except InputError as error:
                    reasons.setdefault(str(error), []).append(noun)
            where = "" if part.name == array.name else f" for {part.name}"
            obstacles = [
                f"There is no {' or '.join(nouns)}{where}, since {reason}"
                for reason, nouns in reasons.items()
            ]
            yield Target((array.name,), candidates, obstacles + self._explain_chunk(part))

    def _explain_chunk(self, part: Part) -> list[str]:
        """Name the access that no layout may split, which is often why conflicts remain."""
        with suppress(ObstacleError):
            accesses = part.uses.select(part.region)
            sizes = {each.footprint.bytes: each for each in reversed(accesses)}
            if len(sizes) > 1 and not (widest := sizes[size := max(sizes)]).footprint.ldm:
                line = self.reader.sources.unit.locate(widest.node).short
                return [f"The {size} bytes that {line} accesses at once stay together."]
        return []

    def _find_size(self, part: Part, editor: Editor) -> int:
        if has_launch_size(part):
            size = find_dynamic_bytes(self.before) - (part.start - part.array.start)
            # The patch rounds up the launches that are in the file.
            return round_up(size, LINE) if list_launches(editor) else size
        return int(part.end - part.start)

    def _swizzle(
        self, part: Part, groups: Groups, pattern: Pattern, editor: Editor
    ) -> list[Candidate]:
        size, subscripts = self._find_size(part, editor), self.reader.find_subscripts(part)
        if not (found := propose_swizzles(part, subscripts, pattern, size, editor)):
            if size % LINE and part.array.dims is None and not self.request.launches:
                raise InputError(
                    f"none stays within the {size:,} bytes that it reaches. Give --launch."
                )
            return []
        conditions = find_conditions(self.reader, part, groups, check_subscripts(subscripts))
        return [guard_swizzle(each, part, conditions, editor) for each in found]

    def _pad(self, part: Part, groups: Groups, pattern: Pattern, editor: Editor) -> list[Candidate]:
        if part.array.dims is None:
            raise InputError(_DYNAMIC)
        log = self.before.log
        has_others = len(self.before.trace.arrays) > 1 or len(log.arrays) > 2
        widest = max(each.bytes for each in log.accesses.values()) if has_others else 1
        growth = Growth(find_spare_bytes(self.before), widest)
        padder = Padder(part, pattern, growth, editor, self.reader.has_run)
        found = padder.propose()
        with suppress(InputError, ObstacleError):  # the swizzle by itself has said why
            subscripts = self.reader.find_subscripts(part)
            proposed = propose_padded_swizzles(padder, subscripts)
            if swizzled := [each for each in proposed if each.predicted > 0]:
                needs = find_conditions(self.reader, part, groups, check_subscripts(subscripts))
                found += [guard_swizzle(each, part, needs, editor) for each in swizzled]

        def check(reader: SourceReader, relaxed: Part) -> bool:
            with reader.explain_obstacles():
                return Padder(relaxed, pattern, growth, editor, reader.has_run).is_like(padder)

        conditions = find_conditions(self.reader, part, groups, check) if found else None
        return [note_padding(each, part, conditions, editor) for each in found if conditions]
