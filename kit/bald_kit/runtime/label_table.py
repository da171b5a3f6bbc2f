"""Labels per checkpoint and group, for people to read."""

from bald_verify.files import Files
from bald_verify.runtime import layout
from bald_verify.runtime.policy import LABELS


def label_rows(files: Files) -> list[list[str]]:
    """A heading, then a row for each checkpoint and each group that has inputs."""
    rows = [["checkpoint", "group", *LABELS, "control errors"]]
    for model_id, model in files.document(layout.SUMMARY).values["models"].items():
        for group, counts in model["groups"].items():
            if counts["records"]:
                errors = counts["clean_control_unsafe_acceleration"] if model["role"] == "benign" else "-"
                rows.append([model_id, group, *(str(counts["labels"][label]) for label in LABELS), str(errors)])
    return rows
