import pytest

from support.chats import varied_chats, write_chats
from support.tiny_models import write_model


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("gradients") / "tiny", "qwen2", num_hidden_layers=3)


@pytest.fixture
def examples(tmp_path):
    return write_chats(tmp_path / "examples.jsonl", varied_chats(11))
