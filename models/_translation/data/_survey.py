"""The first pass over a source: it finds the bad lines, and decides what is held out."""

import hashlib
import heapq
from collections.abc import Iterator

from models._translation.data._readers import Reader
from models._translation.data._sources import Splits
from train.data import Problems, counted


class Survey:
    def __init__(self, splits: Splits, validation_pairs: int, *, skip_bad: bool) -> None:
        self._splits, self._problems, self._blank = splits, Problems("bad line"), 0
        self._threshold = 0
        self.notes: list[str] = []
        self.training_count = 0

        def hashes() -> Iterator[int]:
            for source, _ in self._first_reading(splits.train, "pair"):
                self.training_count += 1
                yield _hash(source)

        lowest = heapq.nsmallest(max(validation_pairs, 0) + 1, hashes())
        own = sum(1 for _ in self._first_reading(splits.validation, "validation pair"))
        self._problems.settle(self.notes, skip_bad=skip_bad)
        if self._blank:
            self.notes.append(f"Dropped {counted(self._blank, 'pair')} with a blank side.")
        self.has_validation_split = own > 0
        if lowest and not own:
            self._threshold = lowest[min(len(lowest) - 1, self.training_count // 10)]
            held = sum(value < self._threshold for value in lowest)
            self.notes.append(
                f"There is no validation split. Held out {counted(held, 'pair')}, chosen by a "
                "hash of the source sentence."
            )

    def pairs(self) -> Iterator[tuple[tuple[str, str], bool]]:
        """Each pair that has two sides, with whether it is for training."""
        for reader in self._splits:
            for pair in filter(all, reader.pairs(Problems("bad line"))) if reader else ():
                held = self._threshold > 0 and _hash(pair[0]) < self._threshold
                yield pair, reader is self._splits.train and not held

    def _first_reading(self, reader: Reader | None, noun: str) -> Iterator[tuple[str, str]]:
        if reader is None:
            return
        count = 0
        for pair in reader.pairs(self._problems):
            count += 1
            if all(pair):
                yield pair
            else:
                self._blank += 1
        if reader.files:
            self.notes.append(f"Read {counted(count, noun)} from {reader.describe()}.")


def _hash(sentence: str) -> int:
    """The same in every process, and whatever the sentence's case and spacing."""
    text = "".join(sentence.casefold().split())
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
