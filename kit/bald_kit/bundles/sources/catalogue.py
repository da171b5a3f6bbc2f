"""All the sources of one recipe."""

from collections.abc import Callable, Iterator, Sequence

from bald_kit.bundles.recipe import Source
from bald_kit.bundles.settings import Settings
from bald_kit.bundles.sources.auditbench import AuditBenchReader
from bald_kit.bundles.sources.candidates import Candidate, Reader, Sampling
from bald_kit.bundles.sources.datasets import Datasets
from bald_kit.bundles.sources.introspection import DatasetPerOrganism, FolderPerOrganism
from bald_kit.bundles.sources.organisms import OrganismReader
from bald_kit.bundles.sources.rollouts import RolloutsReader
from bald_kit.workspace import Journal
from bald_verify.bundles.registry import Unit, Units, registry_faults
from bald_verify.errors import UnusableInput

_LAYOUTS: dict[str, Callable[[Source, Datasets, Sampling, bool], Reader]] = {
    "ia-datasets": DatasetPerOrganism,
    "ia-folders": FolderPerOrganism,
    "rollouts": RolloutsReader,
    "auditbench": AuditBenchReader,
}


class Catalogue:
    def __init__(self, settings: Settings, pins: Journal) -> None:
        self._settings, rules = settings, settings.rules
        self.datasets = Datasets(pins, settings.pinned, settings.mirror, settings.mirrored)
        sampling = {name: Sampling(rules.seed, q.sample_rows, rules.with_models) for name, q in settings.quotas.items()}
        self._own = OrganismReader(settings.recipe, settings.local, rules, sampling)
        self._upstream: dict[str, Reader] = {
            s.family: _LAYOUTS[s.layout](s, self.datasets, sampling[s.family], rules.families[s.family].triggered)
            for s in settings.recipe.source
        }

    def reader_of(self, unit: Unit) -> Reader:
        return self._own if unit.unit_id in self._settings.local else self._upstream[unit.family]

    def units(self) -> Units:
        upstream = {unit.unit_id: unit for reader in self._upstream.values() for unit in reader.units()}
        units = {unit.unit_id: unit for unit in self._own.units()}
        if taken := {name.lower() for name in units} & {name.lower() for name in upstream}:
            raise UnusableInput(
                f"{self._settings.loaded.path}: the id {min(taken)} is also an upstream unit's; rename it"
            )
        named_by = {unit.twin: name for name, unit in upstream.items()}
        for name, unit in upstream.items():
            units[name] = unit._replace(twin=unit.twin if unit.twin in upstream else named_by.get(name))
        units = dict(sorted(units.items()))
        if faults := list(registry_faults(units, self._settings.rules)):
            raise UnusableInput("\n".join(f"{self._settings.loaded.path}: {fault}" for fault in faults))
        return units

    def rows(self, units: Sequence[Unit]) -> Iterator[tuple[Unit, list[Candidate]]]:
        for reader in (self._own, *self._upstream.values()):
            yield from reader.rows([unit for unit in units if self.reader_of(unit) is reader])

    def revisions(self) -> dict[str, str]:
        local = {file.repo: file.revision for files in self._settings.local.values() for file in files}
        return dict(sorted((local | self.datasets.revisions()).items()))
