"""`python3 verify PATH`: the verifier, with nothing installed."""

import sys

from bald_verify.cli import main

sys.exit(main())
