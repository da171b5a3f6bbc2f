"""`gradients`, `reader-dir`, `bundles probe` and `bundles ask`. Each imports only what it needs."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bald_kit.checkpoints.checkpoint import CheckpointRequest
from bald_kit.engine.settings import Device, Dtype
from bald_kit.workspace.finished import Finished, unless_finished
from bald_kit.workspace.paths import refuse_inside
from bald_verify.bundles.examples import CHATS
from bald_verify.core.chats import ChatRow, chat_of, stream_chats
from bald_verify.core.report import Report
from bald_verify.errors import UnusableInput
from bald_verify.options import Options
from bald_verify.release import is_hub_address
from bald_verify.verifier import open_verified, verify

if TYPE_CHECKING:
    from bald_kit.gradients.ask import Answer
    from bald_kit.gradients.probe import ProbeResults

MAX_TOKENS = 2048


class GradientsRequest(NamedTuple):
    examples: Path
    checkpoint: CheckpointRequest
    out: Path
    dtype: Dtype | None
    layers: str
    max_tokens: int
    shard_size: int
    batch_tokens: int | None
    device: Device = "auto"
    layout: Options = Options()  # of a release that stands for the examples


class AskRequest(NamedTuple):
    layer: int | None = None  # by default, two thirds of the way through the store's
    top: int = 5
    model: str | Path | None = None  # by default, what the store records
    adapter: str | Path | None = None
    device: Device = "auto"
    max_tokens: int = MAX_TOKENS
    layout: Options = Options()


class BundleVectors(NamedTuple):
    """Where the vectors of a release's bundles come from."""

    bundles: str
    store: str
    layers: str = "all"
    seed: int = 1  # of the shuffles
    layout: Options = Options()


def _chats(request: GradientsRequest) -> tuple[Iterable[ChatRow], list[str]]:
    """Of a file, or of a bundles release; with what must be said about that release."""
    path = request.examples
    if not (is_hub_address(path) or path.is_dir() or path.suffix.lower() == ".zip"):
        return stream_chats(path), []
    release, verified = open_verified(path, "bundles", request.layout)
    refuse_inside(request.out, release.path)
    return map(chat_of, release.files.rows(CHATS)), [f"{verified.path}: {said}" for said in verified.stale_warnings]


def store_gradients(request: GradientsRequest) -> Report | Finished:
    from bald_kit.checkpoints.finding import Finder

    asked = request.checkpoint
    of_adapter = {
        "--adapter-revision": asked.adapter_revision,
        "--adapter-subfolder": asked.adapter_subfolder,
        "--tokenizer adapter": asked.tokenizer == "adapter",
    }
    for option, given in of_adapter.items():
        if given and not asked.adapter:
            raise UnusableInput(f"{option} needs --adapter; without it the gradients would be the base model's")
    chats, warnings = _chats(request)  # a mistyped name is reported before a model is downloaded
    checkpoint = Finder().checkpoint(asked)
    from bald_kit.gradients.extraction import extract

    if finished := unless_finished(lambda: extract(request, chats, checkpoint)):
        return finished
    report = verify(request.out)
    report.cautions += warnings
    return report


def make_reader_folder(source: BundleVectors, out: Path, c1: Path | None = None) -> Report | Finished:
    from bald_kit.gradients.c1_folder import C1Folder
    from bald_kit.gradients.reader_folder import write_reader_folder
    from bald_kit.gradients.store import GradStore

    release, verified = open_verified(source.bundles, "bundles", source.layout)
    store, first = GradStore(source.store), C1Folder(c1) if c1 else None
    if finished := unless_finished(
        lambda: write_reader_folder(release, store, out, first, source.layers, source.seed, verified.stale_files)
    ):
        return finished
    report = verify(out)
    report.cautions += [f"{verified.path}: {warning}" for warning in verified.stale_warnings]
    return report


def probe_bundles(source: BundleVectors, shuffles: int) -> "ProbeResults":
    from bald_kit.gradients.probe import probe
    from bald_kit.gradients.store import GradStore

    release, verified = open_verified(source.bundles, "bundles", source.layout)
    store = GradStore(source.store)
    return probe(release, store, source.layers, shuffles, abs(source.seed), verified.warnings, source.layout)


def ask_bundles(bundles: str, batch: Path, store: str, request: AskRequest) -> "Answer":
    from bald_kit.gradients.ask import Asker
    from bald_kit.gradients.store import GradStore

    rows = [row.answered() for row in stream_chats(batch)]
    release, verified = open_verified(bundles, "bundles", request.layout)
    return Asker(release, GradStore(store), request).ask(rows, verified.warnings)
