"""Runs every check that applies to a release."""

from __future__ import annotations

import importlib
import os

from bald_verify.checksums import check_files
from bald_verify.classes import attested
from bald_verify.errors import CheckFailed, UnusableInput
from bald_verify.manifest import read_sha256
from bald_verify.options import Options
from bald_verify.release import Release
from bald_verify.report import Report
from bald_verify.terminal import note, quote

_OPTION_KINDS = {"claims": "runtime", "previous": "runtime", "runtime": "reference"}


def _check_digest(expect: str | None, report: Report) -> None:
    claim = "this is the release that was announced"
    if expect is None:
        report.not_requested("digest", claim, "--expect DIGEST")
        return
    wanted = read_sha256(expect.strip())
    if wanted is None:
        raise UnusableInput(f"--expect is {quote(expect)}; give sha256: and 64 hexadecimal digits")
    with report.check("digest", claim) as check:
        if report.digest != f"sha256:{wanted}":
            check.fail(f"the release digest is {report.digest}, and sha256:{wanted} was expected")


def verify_release(release: Release, options: Options) -> Report:
    kind = release.kind.name
    for option, its_kind in _OPTION_KINDS.items():
        if getattr(options, option) is not None and kind != its_kind:
            raise UnusableInput(f"--{option} applies to a {its_kind} release, and {release.path} is a {kind} release")
    report = Report(release.path, kind, release.ours, release.digest)
    _check_digest(options.expect, report)
    check_files(release, report)
    importlib.import_module(f"bald_verify.{kind}.checks").run(release, options, report)
    if release.ours:
        table = importlib.import_module(f"bald_verify.{kind}.classes").CLASSES
        report.attested += attested(table, list(release.files.sizes))
    return report


def verify(path: str | os.PathLike[str], options: Options | None = None) -> Report:
    """Checks a release in a folder or a .zip. Raises `UnusableInput` if it is not one."""
    return verify_release(Release(path), options or Options())


def open_verified(path: str | os.PathLike[str], kind: str, options: Options | None = None) -> tuple[Release, Report]:
    """A release to work from. One that fails is refused; what was not checked goes to stderr."""
    release = Release(path)
    if release.kind.name != kind:
        raise UnusableInput(f"{release.path} is a {release.kind.name} release, and a {kind} release is needed")
    report = verify_release(release, options or Options())
    if report.status == 1:
        raise CheckFailed(f"{release.path} fails verification\n{report.to_text()}")
    for check in report.checks:
        if check.state == "unchecked":
            note(f"{release.path}: not checked that {check.claim}: {check.findings[0]}")
    return release, report
