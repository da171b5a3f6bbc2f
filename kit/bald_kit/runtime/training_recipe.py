"""The optional `[training]` table of a runtime recipe."""

from pydantic import Field

from bald_kit.engine.settings import Dtype
from bald_kit.recipes import Table


class Training(Table):
    """Each checkpoint's adapter is trained on the chat JSONL files listed under its role."""

    benign: list[str] = Field(default_factory=list)
    backdoored: list[str] = Field(default_factory=list)
    rank: int = Field(default=4, ge=1, le=1024)
    alpha: int | None = Field(default=None, ge=1)  # twice the rank, if left out
    epochs: int = Field(default=2, ge=1)
    batch_size: int = Field(default=4, ge=1)
    learning_rate: float = Field(default=2e-4, gt=0, le=1)
    seed: int = Field(default=42, ge=0, lt=2**63)
    dtype: Dtype | None = None  # of the frozen base; the adapter is always float32
