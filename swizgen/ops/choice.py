"""Which kernel a call takes, and why."""

from collections.abc import Mapping
from dataclasses import dataclass

from swizgen.kernels.call import Call


@dataclass(frozen=True)
class Choice:
    kernel: str | None  # its function in the emitted source; None if the result is empty
    blocks: int
    threads: int
    cluster: int  # blocks that share their loads
    reasons: tuple[str, ...]  # why a faster kernel cannot take the call
    copied: tuple[str, ...]  # arrays that go through a copy, for their strides

    def __str__(self) -> str:
        clusters = f", in clusters of {self.cluster}" * (self.cluster > 1)
        launch = f"{self.kernel}: {self.blocks:,} blocks of {self.threads} threads{clusters}."
        copies = (f"{name} goes through a copy." for name in self.copied)
        return "\n".join([launch if self.kernel else "Nothing runs.", *self.reasons, *copies])


def choice_of(call: Call, known: Mapping[str, int], copied: tuple[str, ...]) -> Choice:
    for step, _, blocks in call.launches(known):
        terms = call.with_terms(known)
        reasons = tuple(reason for name, reason in call.reasons.items() if not terms[name])
        return Choice(step.function, blocks, step.threads, step.cluster, reasons, copied)
    return Choice(None, 0, 0, 1, (), copied)
