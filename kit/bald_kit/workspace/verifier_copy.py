"""The verifier as one file that any Python runs."""

import io
import zipfile
from pathlib import Path

import bald_verify

_MAIN = b"import sys\n\nfrom bald_verify.cli import main\n\nsys.exit(main())\n"


def verifier_zipapp() -> bytes:
    """Uncompressed, sorted and undated, so that the same source gives the same bytes anywhere."""
    package = Path(bald_verify.__file__).parent
    paths = [*package.rglob("*.py"), *package.rglob("*.json")]
    members = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in paths}
    buffer = io.BytesIO()
    buffer.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sorted({**members, "__main__.py": _MAIN}.items()):
            member = zipfile.ZipInfo(name)
            member.create_system = 3
            archive.writestr(member, source.replace(b"\r\n", b"\n"))
    return buffer.getvalue()
