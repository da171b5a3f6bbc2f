"""What a released version wrote keeps opening. The zips hold scripted responses; never rebuild them."""

from pathlib import Path

import pytest

import bald_kit
from bald_verify import verify
from support.edits import states

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    ("name", "status", "records"), [("runtime-1-grown.zip", 0, 45), ("runtime-1-inherited.zip", 3, 2250)]
)
def test_a_release_with_adjudications_and_extensions_still_verifies_and_loads(name, status, records):
    report = verify(STORED / name)
    assert (report.status, states(report)["labels"], states(report)["history"]) == (status, "passed", "passed")
    checkpoints = bald_kit.load(STORED / name).checkpoints.values()
    assert sum(len(checkpoint.cases) + len(checkpoint.excluded) for checkpoint in checkpoints) == records
