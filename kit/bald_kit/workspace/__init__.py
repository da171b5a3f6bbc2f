"""Resumable work in an output folder: locks, journals, frozen settings and an atomic publish."""

from bald_kit.workspace.atomic import atomic_file, write_atomically
from bald_kit.workspace.folder import Workspace
from bald_kit.workspace.journal import Journal

__all__ = ["Journal", "Workspace", "atomic_file", "write_atomically"]
