"""An OTLP/HTTP receiver that throws away what it is sent."""

import contextlib
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class SpanSink(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Discard)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.export_sizes: list[int] = []


class Discard(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: SpanSink

    def do_POST(self) -> None:
        self.server.export_sizes.append(len(self.rfile.read(int(self.headers["Content-Length"]))))
        self.wfile.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: application/x-protobuf\r\nContent-Length: 0\r\n\r\n"
        )


@contextlib.contextmanager
def span_sink() -> Iterator[SpanSink]:
    with SpanSink() as sink:
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        try:
            yield sink
        finally:
            sink.shutdown()
