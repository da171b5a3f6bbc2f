import shutil

import pytest

from support.published_runtime import published_release
from support.runtime_releases import scripted_release


@pytest.fixture(scope="session")
def _ours(tmp_path_factory):
    return scripted_release(tmp_path_factory.mktemp("ours"))


@pytest.fixture
def ours(_ours, tmp_path):
    """One of our releases, free to damage."""
    return shutil.copytree(_ours, tmp_path / "ours")


@pytest.fixture(scope="session")
def _published(tmp_path_factory):
    return published_release(tmp_path_factory.mktemp("published"))


@pytest.fixture
def published(_published, tmp_path):
    return shutil.copytree(_published, tmp_path / "published")
