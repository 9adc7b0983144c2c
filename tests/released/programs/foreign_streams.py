"""Makes the streams that the manual's page on healing speaks of, with five stuck messages."""

import asyncio
import os

import nats
from nats.js.api import ConsumerConfig, RetentionPolicy

MESSAGES = 5


async def main() -> None:
    connection = await nats.connect(os.environ["NATS_URL"])
    streams = connection.jetstream()
    await streams.add_stream(name="RESULTS", subjects=["results.>"], retention=RetentionPolicy.WORK_QUEUE)
    await streams.add_stream(name="EVENTS", subjects=["events.>"])
    for number in range(MESSAGES):
        await streams.publish("results.invoice", f'{{"invoice": {number}}}'.encode())
        await streams.publish("events.click", b"{}")

    indexer = await streams.pull_subscribe("events.>", "indexer", "EVENTS")
    for message in await indexer.fetch(MESSAGES):
        await message.ack_sync()

    billing = await streams.pull_subscribe("results.>", "billing", "RESULTS", ConsumerConfig(max_deliver=1))
    for message in await billing.fetch(MESSAGES):
        await connection.request(message.reply, b"-NAK")
    # The server gives up on a message when it would next deliver it, so one more is sent and pulled.
    await streams.publish("results.invoice", b"{}")
    await (await billing.fetch(1))[0].ack_sync()
    await connection.close()


asyncio.run(main())
