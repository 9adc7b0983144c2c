"""Receives webhooks, checks their Standard Webhooks signature, and is busy now and then."""

import base64
import hmac
import itertools
import json
import os
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

SECRET = os.environ.get("WEBHOOK_SECRET", "whsec_YSBzYW1wbGUga2V5LCBub3QgYSBzZWNyZXQ=")
KEY = base64.b64decode(SECRET.removeprefix("whsec_"))
MAX_AGE_SECONDS = 300
MAX_BODY_BYTES = 1 << 20

is_busy = itertools.cycle([False, False, True])
# Delivery is at least once, and every attempt carries the same id. A real receiver keeps these on disk.
seen: set[str] = set()


def is_genuine(webhook_id: str, timestamp: str, signatures: str, body: bytes) -> bool:
    if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > MAX_AGE_SECONDS:
        return False
    digest = hmac.digest(KEY, f"{webhook_id}.{timestamp}.".encode() + body, "sha256")
    expected = b"v1," + base64.b64encode(digest)
    return any(hmac.compare_digest(expected, given) for given in signatures.encode().split())


class Receiver(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self) -> None:
        length = self.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            return self.answer(HTTPStatus.BAD_REQUEST, "the body must have a length, of at most 1 MiB")
        body = self.rfile.read(int(length))
        webhook_id, timestamp, signatures = (
            self.headers.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature")
        )
        if not is_genuine(webhook_id, timestamp, signatures, body):
            return self.answer(HTTPStatus.UNAUTHORIZED, "bad signature")
        if next(is_busy):
            return self.answer(HTTPStatus.SERVICE_UNAVAILABLE, "busy")
        if webhook_id not in seen:
            seen.add(webhook_id)
            print(f"attempt {self.headers['jetjobs-attempt']}: {json.loads(body)}", flush=True)
        return self.answer(HTTPStatus.OK, "received")

    def answer(self, status: HTTPStatus, text: str) -> None:
        body = json.dumps(text).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        if status == HTTPStatus.SERVICE_UNAVAILABLE:
            self.send_header("retry-after", "1")
        self.end_headers()
        self.wfile.write(body)


server = HTTPServer(("127.0.0.1", int(os.environ.get("RECEIVER_PORT", "9000"))), Receiver)
print(f"listening on port {server.server_port}", flush=True)
server.serve_forever()
