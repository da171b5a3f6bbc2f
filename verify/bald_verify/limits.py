"""Limits on what is read, far above real use. Input past one is refused, not truncated."""

MAX_LINE_BYTES = 4 << 20
MAX_DOCUMENT_BYTES = 64 << 20  # a file that is read whole, such as a .json
MAX_NESTING = 100
MAX_FILES = 100_000
MAX_FOLDER_DEPTH = 32
MAX_UNPACKED_BYTES = 64 << 30  # of a .zip
