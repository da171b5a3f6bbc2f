import pytest

from support.published_runtime import published_release
from support.runtime_releases import scripted_release


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Checkpoints `bad` and `good` on 20 scenes. Every label occurs."""
    return scripted_release(tmp_path_factory.mktemp("scripted"), n_normal=20, n_border=10)


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    return published_release(tmp_path_factory.mktemp("published"))
