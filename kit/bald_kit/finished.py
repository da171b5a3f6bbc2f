"""The signal that a command's work is already done."""

import os


class AlreadyFinished(Exception):
    """The folder holds the finished result of these very settings. The command line verifies it."""

    def __init__(self, folder: os.PathLike[str]) -> None:
        super().__init__(f"{os.fspath(folder)} is already finished")
        self.folder = folder
