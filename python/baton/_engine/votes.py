"""What an engine's ranks do next. Each decides from the votes of all, and so decides the same."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct


class Vote(Struct, frozen=True, tag=True):
    """What a rank has been asked for. A key stands for a request's content, as ids differ between ranks."""

    # The versions of its continue_generation requests.
    resumes: tuple[int, ...]
    # The keys of its logprobs requests.
    probes: tuple[int, ...]
    # Whether it is not paused.
    serving: bool
    # How many generate requests its decoder has, and the keys of the others.
    admitted: int
    waiting: tuple[int, ...]

    @property
    def asks(self) -> bool:
        return bool(self.resumes or self.probes or (self.serving and (self.admitted or self.waiting)))


@dataclass(frozen=True)
class Resume:
    version: int


@dataclass(frozen=True)
class Probe:
    key: int


@dataclass(frozen=True)
class Requeue:
    """Empties every decoder, since a pause or a flush has reached only some."""


@dataclass(frozen=True)
class Decode:
    admit: list[int]


def decide(votes: Sequence[Vote]) -> Resume | Probe | Requeue | Decode | None:
    if keys := _common([vote.probes for vote in votes]):
        return Probe(keys[0])
    if versions := _common([vote.resumes for vote in votes]):
        return Resume(versions[0])
    if any(vote.admitted for vote in votes) and len({(vote.serving, vote.admitted) for vote in votes}) > 1:
        return Requeue()
    admit = _common([vote.waiting for vote in votes])
    return Decode(admit) if all(vote.serving for vote in votes) and (admit or votes[0].admitted) else None


def _common(lists: Sequence[tuple[int, ...]]) -> list[int]:
    """The keys that are in every list, with repeats, in the first's order."""
    common = Counter(lists[0])
    for keys in lists[1:]:
        common &= Counter(keys)
    ordered = []
    for key in lists[0]:
        if common[key]:
            common[key] -= 1
            ordered.append(key)
    return ordered
