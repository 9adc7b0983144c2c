"""A user's plain-NATS client. It publishes each line of its input to a subject, and prints its sequence."""

import asyncio
import os
import sys

import nats


async def publish(subject: str) -> None:
    connection = await nats.connect(os.environ["NATS_URL"])
    while line := await asyncio.to_thread(sys.stdin.readline):
        stored = await connection.jetstream().publish(subject, line.strip().encode())
        print(stored.seq, flush=True)
    await connection.close()


asyncio.run(publish(sys.argv[1]))
