"""What a reviewer can tell the verifier."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple


class Options(NamedTuple):
    expect: str | None = None  # the announced digest
    fields: Mapping[str, str] = MappingProxyType({})  # our field name -> the release's
    roles: Mapping[str, str] = MappingProxyType({})  # model id -> role
    claims: str | None = None  # a file of announced counts
    previous: str | None = None  # the release that this one grew from
    runtime: str | None = None  # the runtime release that a reference accompanies
