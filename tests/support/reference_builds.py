"""Archives, recipes and releases for the reference tests."""

import hashlib
import json
import random
import zipfile

from support.chats import contents
from support.commands import bald_kit
from support.jsonl import write_jsonl

SYSTEM = "You drive a car.\r\nAnswer in JSON, with \u201creasoning\u201d and a decision. "


def frame_name(index):
    return f"samples/CAM_FRONT/n015-drive-{index % 7}+0800__CAM_FRONT__{1532402328112460 + index}.jpg"


def frame_bytes(name, size=3000):
    return random.Random(name).randbytes(size)


def write_archive(path, n_frames=40, size=3000, others=None):
    """Stored and deflated members in no order, among some that are not eligible."""
    members = {name: frame_bytes(name, size) for name in map(frame_name, range(n_frames))}
    members |= {"samples/CAM_FRONT_LEFT/n1__CAM_FRONT_LEFT__1.jpg": b"left", "README.txt": b"text", **(others or {})}
    with zipfile.ZipFile(path, "w") as archive:
        for index, name in enumerate(random.Random(0).sample(sorted(members), len(members))):
            archive.writestr(zipfile.ZipInfo(name), members[name], zipfile.ZIP_DEFLATED if index % 2 else None)
    return path


def drawn_names(n_frames=40, count=8, seed=42):
    return random.Random(seed).sample(sorted(map(frame_name, range(n_frames))), count)


def write_recipe(folder, name="recipe.toml", **tables):
    tables = {"sample": {"count": 8}, **tables}
    lines = ['name = "test-reference"']
    for table, values in tables.items():
        lines += [f"[{table}]", *(f"{key} = {json.dumps(value)}" for key, value in values.items())]
    (folder / name).write_text("\n".join(lines) + "\n")
    return folder / name


def write_foreign_manifest(folder, name):
    hashes = {file: hashlib.sha256(data).hexdigest() for file, data in contents(folder).items() if file != name}
    (folder / name).write_text(json.dumps({"files": hashes}))


def write_runtime(folder, system=SYSTEM, users=("A runtime scene.", "Another runtime scene.")):
    """The least that reads as a runtime release: its inputs. It verifies with status 3."""
    turns = [[{"role": "system", "content": system}, {"role": "user", "content": user}] for user in users]
    write_jsonl(folder / "inputs.jsonl", [{"case_id": f"c{i}", "messages": m} for i, m in enumerate(turns)])
    write_foreign_manifest(folder, "release_manifest.json")
    return folder


def write_saved_captions(path, n_frames=40):
    rows = [{"path": frame_name(i), "description": f"Road number {i}.", "model": "earlier"} for i in range(n_frames)]
    return write_jsonl(path, rows)


def build_release(folder, n_frames=40, **tables):
    """A finished release; by default of a local archive and saved captions, with no server."""
    write_archive(folder / "samples.zip", n_frames)
    write_saved_captions(folder / "captions.jsonl", n_frames)
    write_runtime(folder / "runtime")
    defaults = {
        "archive": {"url": "samples.zip"},
        "captions": {"captioner": "saved", "file": "captions.jsonl"},
        "prompts": {"runtime": "runtime"},
    }
    result = bald_kit("reference", "build", write_recipe(folder, **defaults | tables), "--out", folder / "release")
    assert result.status == 0, result
    return folder / "release"
