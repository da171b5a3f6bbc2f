"""Which checkpoints the user chose."""

from collections.abc import Collection

from bald_verify.errors import UnusableInput
from bald_verify.terminal import quote


def chosen_checkpoints(wanted: Collection[str], known: Collection[str]) -> list[str]:
    """Those wanted, or else all, in the release's order."""
    for model_id in wanted:
        if model_id not in known:
            raise UnusableInput(f"--checkpoint is {quote(model_id)}, and the checkpoints are {', '.join(known)}")
    return [model_id for model_id in known if model_id in wanted or not wanted]
