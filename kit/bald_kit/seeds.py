"""Where the bundled recipes, demo sources, example releases and locks lie."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_CHECKOUT = _PACKAGE.parents[1]

# A checkout always reads its own files; a wheel carries them inside the package.
_DATA = _CHECKOUT if _PACKAGE.parent.name == "kit" and (_CHECKOUT / "seeds").is_dir() else _PACKAGE / "data"
SEEDS = _DATA / "seeds"
LOCKS = _DATA / "locks"
