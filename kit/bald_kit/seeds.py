"""Where the bundled recipes, demo sources and example releases lie."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

# Inside the package when installed from a wheel; at the top of a checkout.
SEEDS = _PACKAGE / "seed_data" if (_PACKAGE / "seed_data").is_dir() else _PACKAGE.parents[1] / "seeds"
