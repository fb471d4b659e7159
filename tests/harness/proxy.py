"""A TCP proxy on loopback that can go silent, lose one reply or change its target."""

import asyncio
import threading
from contextlib import suppress

from tests.harness.processes import free_port


class _Connection:
    def __init__(self):
        self.silent = self.deaf = False
        self.doomed = False
        self.writers = []

    def abort(self):
        for writer in self.writers:
            writer.transport.abort()


class Proxy:
    name = "proxy"

    def __init__(self, target_port):
        self.port, self.target_port = free_port(), target_port
        #: While set, nothing passes either way, and nothing is closed.
        self.cut = False
        self.replies_lost = 0
        self._lose_reply_to = self._cut_at = self._before_reply = None
        self._connections = set()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", self.port))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def silence_existing(self):
        for connection in list(self._connections):
            connection.silent = True

    def drop_existing(self):
        for connection in list(self._connections):
            self._loop.call_soon_threadsafe(connection.abort)

    def lose_reply(self, request=b"", reply=b""):
        """Once: the server gets a request that holds `request`, and its reply, which holds `reply`, is lost."""
        self._lose_reply_to = request, reply

    def cut_at(self, request, delivered=False):
        """Be cut at the first request that holds these bytes. If it is `delivered`, only the replies to it stop."""
        self._cut_at = request, delivered

    def before_reply(self, reply, action):
        """Once: call `action` just before passing on a reply that holds these bytes."""
        self._before_reply = reply, action

    async def _serve(self, reader, writer):
        connection = _Connection()
        connection.writers.append(writer)
        self._connections.add(connection)
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target_port)
            connection.writers.append(far_writer)
            await asyncio.gather(
                self._pass(connection, reader, far_writer, True), self._pass(connection, far_reader, writer, False)
            )
        self._connections.discard(connection)
        connection.abort()

    async def _pass(self, connection, reader, writer, is_request):
        while data := await reader.read(1 << 16):
            if self._before_reply and not is_request and self._before_reply[0] in data:
                (_, action), self._before_reply = self._before_reply, None
                action()
            if self._cut_at and is_request and self._cut_at[0] in data:
                # A request may come in several pieces, so only the replies stop.
                connection.deaf, self.cut = self._cut_at[1], not self._cut_at[1]
                self._cut_at = None
            connection.silent |= self.cut or (connection.deaf and not is_request)
            if self._lose_reply_to and is_request:
                connection.doomed = self._lose_reply_to[0] in data
            elif self._lose_reply_to and connection.doomed and self._lose_reply_to[1] in data:
                self._lose_reply_to = None
                self.replies_lost += 1
                return connection.abort()
            if not connection.silent:
                writer.write(data)
                await writer.drain()
        return None if connection.silent else writer.close()

    def teardown(self):
        async def close():
            self._server.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def stdout(self):
        return ""

    stderr = stdout
