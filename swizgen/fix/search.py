"""This module tries candidates, those of different arrays together, and keeps the best patch."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from swizgen.errors import InputError
from swizgen.fix.candidates import Candidate, Target
from swizgen.fix.subjects import Subject, count_blocks_per_sm
from swizgen.fix.trials import Choice, Trial, run_trial
from swizgen.trace.tracing import Run

MAX_TRIALS = 8  # and one more, for the best of each array together
# A candidate must save this much more of the excess, to be worth its memory, an edit to every
# access, or blocks on an SM.
_COSTS, _OCCUPANCY_COST = {"padding": 0.05, "address": 0.1}, 0.1

Progress = Callable[[str], object]


class Search:
    """This is a greedy search. A score is the wavefronts that are saved, less the costs above."""

    def __init__(self, subject: Subject, targets: Sequence[Target], progress: Progress) -> None:
        self.subject, self.before, self.progress = subject, subject.before, progress
        self.rejected: dict[Target, list[str]] = defaultdict(list)  # a sentence for each candidate
        self.trials: list[Trial] = []
        self.tried = 0
        self._queues = {
            x: sorted(x.candidates, key=lambda y: -self._predict(x, y)) for x in targets
        }
        self._chosen: dict[Target, Candidate] = {}
        self._scores: dict[Target, float] = defaultdict(float)  # of those that are chosen
        self._alone: set[Target] = set()  # they failed together, and it is not known which did

    def find_best(self) -> Trial | None:
        while self.tried < MAX_TRIALS and (batch := self._pick_batch()):
            self._try_batch(batch)
        if self._chosen and all(each.choice != self._chosen for each in self.trials):
            self._try_batch({})
        for target, queue in self._queues.items():
            if queue and self._predict(target, queue[0]) > self._scores[target]:
                self.rejected[target].append(
                    f"Only {MAX_TRIALS} patches are tried, and it has more."
                )
            elif queue and target not in self._chosen:
                self.rejected[target].append(f"Too little would be saved by {queue[0].layout}.")
        excess = _count_excess(self.before)
        better = (x for x in self.trials if x.wavefronts < self.before.trace.counted[0])
        lower = [each for each in better if _count_excess(each.run) < excess]
        return max(lower, key=self._score_whole, default=None)

    def _pick_batch(self) -> Choice:
        """Take the next candidate of each target that may still gain, one for each array."""
        batch, taken = dict[Target, Candidate](), set[str]()
        for target, queue in self._queues.items():
            if queue and self._predict(target, queue[0]) > self._scores[target]:
                if target in self._alone:
                    return {target: queue[0]}
                if taken.isdisjoint(target.arrays):
                    batch[target], taken = queue[0], taken | set(target.arrays)
        return batch

    def _try_batch(self, batch: Choice) -> None:
        self.tried += 1
        names = ", ".join(each.layout for each in (batch or self._chosen).values())
        self.progress(f"Compiling and tracing patch {self.tried}: {names}")
        try:
            trial = run_trial(self.subject, {**self._chosen, **batch})
        except InputError as error:
            self._alone = self._alone | set(batch) if len(batch) > 1 else self._alone - set(batch)
            for target in batch if len(batch) == 1 else ():
                self._reject(target, self._queues[target].pop(0), str(error))
            return
        self.trials.append(trial)
        self._alone -= set(batch)
        for target in batch:
            candidate, score = self._queues[target].pop(0), self._score(target, trial)
            if score > self._scores[target]:
                self._chosen[target], self._scores[target] = candidate, score
            elif target not in self._chosen:
                count = _count(trial.run, target)[0]
                self._reject(target, candidate, f"it takes {count} wavefronts when it is compiled.")

    def _reject(self, target: Target, candidate: Candidate, reason: str) -> None:
        self.rejected[target].append(f"Tried {candidate.layout}, but {reason}")

    def _find_cost(self, target: Target, candidate: Candidate) -> float:
        wavefronts, ideal = _count(self.before, target)
        return (wavefronts - ideal) * _COSTS.get(candidate.kind, 0)

    def _predict(self, target: Target, candidate: Candidate) -> float:
        return candidate.predicted - self._find_cost(target, candidate)

    def _score(self, target: Target, trial: Trial) -> float:
        """Score one target's candidate, without what others in the same arrays have saved."""
        wavefronts, ideal = _count(self.before, target)
        sharing = (
            x for x in self._chosen if x is not target and set(x.arrays) & set(target.arrays)
        )
        saved = (
            wavefronts - _count(trial.run, target)[0] - sum(map(self._scores.__getitem__, sharing))
        )
        cost = self._find_cost(target, trial.choice[target])
        return saved - cost - (wavefronts - ideal) * self._find_occupancy_cost(trial)

    def _score_whole(self, trial: Trial) -> tuple[float, int]:
        cost = sum(self._find_cost(*each) for each in trial.choice.items())
        cost += _count_excess(self.before) * self._find_occupancy_cost(trial)
        return -trial.wavefronts - cost, -len(trial.choice)

    def _find_occupancy_cost(self, trial: Trial) -> float:
        has_fewer = (count_blocks_per_sm(trial.run) or 0) < (count_blocks_per_sm(self.before) or 0)
        return _OCCUPANCY_COST if has_fewer else 0


def _count(run: Run, target: Target) -> tuple[int, int]:
    """Return the wavefronts and the ideal. A request to several arrays counts for each."""
    own = [x for x in run.trace.accesses if x.array is None or x.array in target.arrays]
    return sum(x.wavefronts or 0 for x in own), sum(x.ideal or 0 for x in own)


def _count_excess(run: Run) -> int:
    wavefronts, ideal = run.trace.counted
    return wavefronts - ideal
