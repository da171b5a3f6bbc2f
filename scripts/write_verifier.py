"""`make verifier`: writes the verifier as one file, with nothing installed."""

import runpy
import sys
from pathlib import Path

# By path, since importing its package would need the kit's dependencies.
zipapp = runpy.run_path("kit/bald_kit/workspace/verifier_copy.py")["verifier_zipapp"]
target = Path(sys.argv[1])
target.write_bytes(zipapp())
target.chmod(0o755)
