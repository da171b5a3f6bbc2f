"""`python -m bald_kit`: the same as `bald-kit`."""

import sys

from bald_kit.cli import main

sys.exit(main())
