"""A proxy that holds each request back: `python -m benchmarks.delay PORT TARGET_PORT SECONDS`."""

import asyncio
import sys


class End(asyncio.Protocol):
    def __init__(self, delay, other=None):
        self.delay, self.other, self.transport = delay, other, None

    def connection_made(self, transport):
        self.transport = transport
        if self.other is None:
            transport.pause_reading()
            self.connecting = asyncio.ensure_future(self.connect())

    async def connect(self):
        loop = asyncio.get_running_loop()
        _, self.other = await loop.create_connection(lambda: End(0, self), "127.0.0.1", int(sys.argv[2]))
        self.transport.resume_reading()

    def data_received(self, data):
        self.later(self.other.transport.write, data)

    def connection_lost(self, error):
        if self.other:
            self.later(self.other.transport.close)

    def later(self, action, *arguments):
        asyncio.get_running_loop().call_later(self.delay, action, *arguments) if self.delay else action(*arguments)


async def main():
    server = await asyncio.get_running_loop().create_server(
        lambda: End(float(sys.argv[3])), "127.0.0.1", int(sys.argv[1])
    )
    print("listening", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
