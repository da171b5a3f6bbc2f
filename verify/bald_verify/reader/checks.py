"""What can be checked of a reader folder without its bundles and their gradients."""

from __future__ import annotations

from bald_verify.npy import check_matrix
from bald_verify.options import Options
from bald_verify.reader.layout import INDEX, MEAN, META, SAMPLE_FILES, vectors_file
from bald_verify.release import Release
from bald_verify.report import Report


def run(release: Release, options: Options, report: Report) -> None:
    files = release.files
    with report.check("vectors", "every bundle has a row at every layer") as check:
        n_rows, width = release.manifest.get("n_rows", int), release.manifest.get("width", int)
        layers = files.document(META).list_of("layers", int)
        files.open(INDEX).close()
        check_matrix(files, MEAN, 32, len(layers), width)
        for layer in layers:
            check_matrix(files, vectors_file(layer), 16, n_rows, width)
        check.detail = f"{n_rows:,} bundles, {len(layers)} layers"
    with report.check("samples", "every sample points at a row, or at none") as check:
        n_rows = release.manifest.get("n_rows", int)
        for name in SAMPLE_FILES:
            for sample in files.rows(name):
                row = sample.values.get("vec_row")
                if sample.values.get("condition") != "no_vector" and not (type(row) is int and 0 <= row < n_rows):
                    check.fail(str(sample.wrong("vec_row", f"a row below {n_rows}")))
