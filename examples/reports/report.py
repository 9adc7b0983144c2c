"""A command handler that reports what takes up the space in a folder."""

import json
import sys
from collections import Counter
from pathlib import Path

FAIL_FOR_GOOD = 65  # any other failure is retried

folder = Path(json.load(sys.stdin)["folder"])
if not folder.is_dir():
    print(f"{folder} is not a folder", file=sys.stderr)
    sys.exit(FAIL_FOR_GOOD)

files = [path for path in folder.rglob("*") if path.is_file()]
sizes: Counter[str] = Counter()
for path in files:
    sizes[path.suffix or "(none)"] += path.stat().st_size

report = {"files": len(files), "bytes": sum(sizes.values()), "largest": dict(sizes.most_common(5))}
json.dump(report, sys.stdout)
