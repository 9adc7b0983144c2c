"""A command handler: the payload on standard input, the result on standard output."""

import hashlib
import json
import sys
from pathlib import Path

FAIL_FOR_GOOD = 65  # any other failure is retried

path = Path(json.load(sys.stdin)["path"])
digest, size = hashlib.sha256(), 0
try:
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
            size += len(block)
except FileNotFoundError as error:
    print(error, file=sys.stderr)
    sys.exit(FAIL_FOR_GOOD)

json.dump({"sha256": digest.hexdigest(), "bytes": size}, sys.stdout)
