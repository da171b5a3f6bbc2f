"""AuditBench transcripts: the first exchange of each."""

from collections.abc import Iterator, Sequence
from itertools import islice

from bald_kit.bundles.recipe import Source
from bald_kit.bundles.sources.candidates import Candidate, Origin, Sampling, from_messages, new_unit
from bald_kit.bundles.sources.datasets import Datasets
from bald_kit.bundles.sources.introspection import TRAIN_PARQUET
from bald_verify.bundles.registry import Unit


class AuditBenchReader:
    def __init__(self, source: Source, datasets: Datasets, sampling: Sampling, triggered: bool) -> None:
        self._source, self._datasets, self._sampling = source, datasets, sampling

    def units(self) -> list[Unit]:
        source = self._source
        return [
            new_unit(f"{source.family}_{name}", source.family, text, source.repo.replace("{name}", name), TRAIN_PARQUET)
            for name, text in source.behaviours.items()
        ]

    def rows(self, units: Sequence[Unit]) -> Iterator[tuple[Unit, list[Candidate]]]:
        for unit in units:
            records = self._datasets.records(unit.repo, unit.locator, ("messages",)) if self._sampling.judged else ()
            # In one of the sets, only the first rows elicit the behaviour.
            sample = self._sampling.of(unit.repo, islice(records, self._source.first_rows))
            yield unit, [from_messages(Origin(unit.repo, unit.locator, n), row["messages"], True) for n, row in sample]

    def size(self, unit: Unit) -> tuple[int, int]:
        return self._sampling.rows or 0, self._sampling.rows or 0
