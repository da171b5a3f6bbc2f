"""How the time and memory of a reference's commands grow, as whole processes.

    python bench/reference.py [--scales 1 10]

Scale 1 draws 500 of 34,149 images. The archive and the captioning API are loopback servers in this process, which
answer at once, so the times show the kit's own work.
"""

import argparse
import os
import tempfile
from collections import deque
from pathlib import Path

from fetch import write_archive
from processes import KIT, best, build, print_growth
from support.hub_server import Hub
from support.openai_server import KEY, OpenAiServer

COUNT, MEMBERS = 500, 34_149


def prepare(folder: Path, scale: int) -> None:
    folder.mkdir()
    write_archive(folder / "samples.zip", MEMBERS * scale, COUNT * scale)


def measure(folder: Path, scale: int) -> dict[str, tuple[float, float]]:
    with Hub(folder / "samples.zip") as hub, OpenAiServer() as api:
        api.requests = deque(maxlen=1)  # they hold the images, and a child's peak memory counts its parent's
        recipe = f'name = "bench"\n[archive]\nurl = "{hub.plain_url}"\n[sample]\ncount = {COUNT * scale}\n'
        (folder / "recipe.toml").write_text(recipe)
        lines = {
            "reference sample": "reference sample recipe.toml --out staged",
            "reference fetch": "reference fetch staged",
            "reference caption": f"reference caption staged --base-url {api.url}",
            "reference assemble": "reference assemble staged",
            "reference build": f"reference build recipe.toml --out whole --base-url {api.url}",
            "verify": "verify whole",
        }
        return best({name: ([*KIT, *line.split()], 0) for name, line in lines.items()}, 1, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    scales = parser.parse_args().scales
    os.environ["OPENAI_API_KEY"] = KEY
    with tempfile.TemporaryDirectory() as scratch:
        runs = {f"{COUNT * n:,} images": measure(build(prepare, Path(scratch, str(n)), n), n) for n in scales}
    print_growth(runs)


if __name__ == "__main__":
    main()
