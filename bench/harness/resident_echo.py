"""A resident handler that returns each job's payload."""

import json

FROM_WORKER, TO_WORKER = 3, 4


def main() -> None:
    with open(FROM_WORKER, "rb") as messages, open(TO_WORKER, "w", buffering=1) as answers:
        answers.write('{"type": "ready"}\n')
        for message in map(json.loads, messages):
            if message["type"] == "job":
                answer = {"type": "result", "id": message["id"], "result": message["payload"]}
                answers.write(json.dumps(answer) + "\n")


if __name__ == "__main__":
    main()
