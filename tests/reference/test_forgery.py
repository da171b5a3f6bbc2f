"""One field, row or file is changed and the manifest repaired; nothing may get through."""

import shutil

import pytest

from bald_kit.seeds import SEEDS
from bald_verify.reference.classes import CLASSES
from support.forgery import forge, unclassed
from support.reference_builds import build_release


@pytest.fixture(params=["example", "hub and API", "saved captions"])
def forged(request, tmp_path):
    if request.param == "example":
        return shutil.copytree(SEEDS / "releases" / "reference", tmp_path / "example")
    if request.param == "saved captions":
        return request.getfixturevalue("release")
    request.getfixturevalue("hub"), request.getfixturevalue("api")
    return build_release(tmp_path, archive={"repo": "owner/frames"}, captions={})


def test_every_field_has_a_class_and_no_forgery_is_missed(forged):
    assert unclassed(forged, CLASSES) == []
    missed, tried = forge(forged, CLASSES, 400)
    assert missed == []
    assert min(tried[name] for name in ("derived", "cross-checked", "attested")) > 20
