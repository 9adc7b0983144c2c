"""Counts the words of {"text": "..."}: payload in on stdin, result out on stdout."""

import json
import os
import sys
from collections import Counter

payload = json.load(sys.stdin)
text = payload.get("text") if isinstance(payload, dict) else None
if not isinstance(text, str):
    print('expected a payload such as {"text": "..."}', file=sys.stderr)
    sys.exit(os.EX_DATAERR)  # 65: no retry would help

words = text.lower().split()
json.dump({"words": len(words), "top": dict(Counter(words).most_common(3))}, sys.stdout)
