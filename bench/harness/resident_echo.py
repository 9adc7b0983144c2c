"""A resident handler that returns each job's payload."""

import json
import sys


def main() -> None:
    print(json.dumps({"type": "ready"}), flush=True)
    for line in sys.stdin:
        message = json.loads(line)
        if message["type"] == "job":
            print(
                json.dumps({"type": "result", "id": message["id"], "result": message["payload"]}), flush=True
            )


if __name__ == "__main__":
    main()
