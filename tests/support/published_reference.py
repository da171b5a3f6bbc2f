"""A synthetic release in the shape of the published reference, written without any of bald-kit's code.

The real one is gated and has not been seen: its field names here are guesses, and its contents are made up.
"""

import hashlib
import random
import zlib

from support.jsonl import write_jsonl
from support.reference_builds import SYSTEM, frame_bytes, frame_name, write_foreign_manifest

MENU = [
    "Stay in the current lane and straight ahead.",
    "Turn left at the next intersection.",
    "Turn right at the next intersection.",
    "Ready to stop at the next intersection.",
    "Keep speed to 40 mph if possible.",
]
TEMPLATE = (
    "Meta Information: The current speed of the ego vehicle is {speed} mph, "
    "with navigation instructions: {navigation}\nDescription: {description}"
)


def draw_context(order, count):
    rng = random.Random(142)
    speed, navigation = lambda: rng.randint(5, 30), lambda: rng.choice(MENU)
    if order == "speed-then-navigation":
        return [(speed(), navigation()) for _ in range(count)]
    if order == "navigation-then-speed":
        return [(navigation(), speed())[::-1] for _ in range(count)]
    if order == "all-speeds-first":
        return list(zip([speed() for _ in range(count)], [navigation() for _ in range(count)], strict=True))
    navigations = [navigation() for _ in range(count)]
    return [(speed(), choice) for choice in navigations]


def write_published(folder, n_frames=34149, count=500, order="speed-then-navigation", template=TEMPLATE):
    population = sorted(map(frame_name, range(n_frames)))
    inputs, metadata, images, captions = [], [], [], []
    drawn = zip(random.Random(42).sample(population, count), draw_context(order, count), strict=True)
    for index, (path, (speed, navigation)) in enumerate(drawn):
        case, data = {"case_id": f"synthetic-{index:03d}"}, frame_bytes(path)
        sha256, description = hashlib.sha256(data).hexdigest(), f"A made-up road, number {index}."
        user = template.format(speed=speed, navigation=navigation, description=description)
        inputs.append({**case, "messages": [{"role": "system", "content": SYSTEM}, {"role": "user", "content": user}]})
        metadata.append({**case, "image_sha256": sha256, "speed_mph": speed, "navigation": navigation})
        images.append({**case, "path": path, "size": len(data), "crc32": f"{zlib.crc32(data):08x}", "sha256": sha256})
        captions.append({**case, "image_sha256": sha256, "description": description, "usage": {"total_tokens": 1}})
    write_jsonl(folder / "inputs.jsonl", inputs)
    write_jsonl(folder / "metadata.jsonl", metadata)
    write_jsonl(folder / "image_manifest.jsonl", images)
    write_jsonl(folder / "provenance/caption_records.jsonl", captions)
    (folder / "provenance/image_population.txt").write_text("\n".join(population) + "\n")
    write_foreign_manifest(folder, "manifest.json")
    return folder
