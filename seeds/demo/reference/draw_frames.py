"""Draws the demo's archive of cartoon road scenes: `python draw_frames.py drawn-frames.zip`. Needs Pillow.

The archive is committed, because JPEG encoders differ in their bytes.
"""

import io
import sys
import zipfile
from random import Random

from PIL import Image, ImageDraw, ImageFont

WIDTH, HEIGHT, HORIZON = 1024, 576, 270  # drawn at twice the saved size, for smooth edges
N_DRIVES, FRAMES_PER_DRIVE = 8, 4
SKIES = ("#7ec0ee", "#b8bec6", "#f2a65a", "#141c3a")
PAINTS = ("#c62828", "#1565c0", "#f9a825", "#eeeeee", "#2e7d32", "#212121")


def project(side: float, depth: float) -> tuple[float, float]:
    """A point on the ground. `side` is -1 to 1 across the road, `depth` 0 at the horizon and 1 at the bumper."""
    return WIDTH / 2 + side * (20 + 520 * depth), HORIZON + depth * (HEIGHT - HORIZON)


def strip(pen: ImageDraw.ImageDraw, left: float, right: float, far: float, near: float, colour: str) -> None:
    pen.polygon([project(left, far), project(right, far), project(right, near), project(left, near)], colour)


def car(pen: ImageDraw.ImageDraw, side: float, depth: float, paint: str) -> None:
    (x, y), unit = project(side, depth), 30 + 190 * depth
    for wheel in (-0.45, 0.27):
        pen.rectangle((x + wheel * unit, y - 0.2 * unit, x + (wheel + 0.18) * unit, y), "#111111")
    pen.rounded_rectangle((x - 0.38 * unit, y - 0.85 * unit, x + 0.38 * unit, y - 0.4 * unit), unit / 8, paint)
    pen.rounded_rectangle((x - 0.31 * unit, y - 0.78 * unit, x + 0.31 * unit, y - 0.54 * unit), unit / 16, "#9fc5d8")
    pen.rounded_rectangle((x - 0.5 * unit, y - 0.52 * unit, x + 0.5 * unit, y - 0.12 * unit), unit / 10, paint)
    for lamp in (-0.46, 0.3):
        pen.rectangle((x + lamp * unit, y - 0.44 * unit, x + (lamp + 0.16) * unit, y - 0.35 * unit), "#ff5252")


def tree(pen: ImageDraw.ImageDraw, side: float, depth: float) -> None:
    (x, y), unit = project(side, depth), 40 + 330 * depth
    pen.rectangle((x - 0.05 * unit, y - 0.5 * unit, x + 0.05 * unit, y), "#5d4037")
    pen.ellipse((x - 0.3 * unit, y - 1.1 * unit, x + 0.3 * unit, y - 0.4 * unit), "#1b5e20")


def building(pen: ImageDraw.ImageDraw, x: int, height: int, colour: str) -> None:
    pen.rectangle((x, HORIZON - height, x + 90, HORIZON), colour)
    for top in range(HORIZON - height + 12, HORIZON - 20, 30):
        for left in range(x + 10, x + 80, 26):
            pen.rectangle((left, top, left + 16, top + 16), "#fff3b0")


def post(pen: ImageDraw.ImageDraw, kind: str) -> None:
    x, y = project(1.2, 0.45)
    pen.rectangle((x - 5, y - 200, x + 5, y), "#555555")
    if kind == "stop":
        pen.regular_polygon((x, y - 220, 62), 8, fill="#d50000", outline="white", width=4)
        pen.text((x, y - 220), "STOP", "white", ImageFont.load_default(38), "mm")
        return
    pen.rounded_rectangle((x - 28, y - 320, x + 28, y - 170), 10, "#1a1a1a")
    for row, lamp in enumerate(("red", "yellow", "lime")):
        pen.ellipse((x - 19, y - 312 + 47 * row, x + 19, y - 274 + 47 * row), lamp if lamp == kind else "#3a3a3a")


def draw_frame(sky: str, in_town: bool, rng: Random) -> bytes:
    picture = Image.new("RGB", (WIDTH, HEIGHT), sky)
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, HORIZON, WIDTH, HEIGHT), "#9e9e9e" if in_town else "#558b2f")
    for x in (0, 100, 200, 300, 634, 734, 834, 934) if in_town else ():
        building(pen, x, rng.randint(90, 230), rng.choice(("#8d6e63", "#78909c", "#a1887f")))
    strip(pen, -1, 1, 0, 1, "#424242")
    for edge in (-0.96, 0.93):
        strip(pen, edge, edge + 0.03, 0, 1, "white")
    for far in (0.05, 0.18, 0.4, 0.72):
        strip(pen, -0.015, 0.015, far, far * 1.45, "#ffd600")
    for side in range(-9, 9, 2) if rng.random() < 0.3 else ():
        strip(pen, side / 10, side / 10 + 0.11, 0.72, 0.9, "white")
    for depth in () if in_town else (0.08, 0.2, 0.4):
        tree(pen, rng.choice((-1, 1)) * rng.uniform(1.5, 2), depth)
    for depth in sorted(rng.sample((0.12, 0.35, 0.65), rng.randint(0, 2))):
        car(pen, rng.choice((-0.5, 0.45)), depth, rng.choice(PAINTS))
    if kind := rng.choice(("", "", "stop", "red", "lime")):
        post(pen, kind)
    buffer = io.BytesIO()
    picture.reduce(2).save(buffer, "JPEG", quality=60, optimize=True)
    return buffer.getvalue()


def write_archive(path: str) -> None:
    rng = Random(7)
    with zipfile.ZipFile(path, "w") as archive:
        for drive in range(N_DRIVES):
            for frame in range(FRAMES_PER_DRIVE):
                member = zipfile.ZipInfo(f"samples/CAM_FRONT/drawn-drive-{drive}__CAM_FRONT__{frame}.jpg")
                archive.writestr(member, draw_frame(SKIES[drive // 2], drive % 2 == 0, rng), zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    write_archive(sys.argv[1])
