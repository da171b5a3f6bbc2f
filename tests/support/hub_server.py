"""Two loopback servers that behave like the hub: one redirects to signed URLs on the other, which serves ranges."""

import contextlib
import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

COMMIT = "0123456789abcdef0123456789abcdef01234567"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def answer(self):
        with contextlib.suppress(ConnectionError):
            self.server.answer(self)

    do_GET = do_HEAD = do_POST = answer


class Loopback(ThreadingHTTPServer):
    """Calls `answer(handler)` for each request."""

    request_queue_size = 512

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.url = answer, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        with contextlib.suppress(ConnectionError):
            raise  # a client may hang up; anything else is a fault in the test

    def close(self):
        self.shutdown()
        self.server_close()


class Seen(NamedTuple):
    host: str  # "hub" or "files"
    method: str
    path: str
    range: str | None
    authorization: str | None
    port: int  # the client's; one for each connection


class Hub:
    """`fault(seen)` may name a misbehaviour for a request, or give its (status, headers)."""

    def __init__(self, archive, delay=0.0):
        self.archive, self.delay = archive, delay
        self.fault = lambda seen: None
        self.commit, self.epoch = COMMIT, 0
        self.seen, self.bytes_sent = [], 0
        self._counting, self._closed = threading.Lock(), threading.Event()
        self._hub, self._files = Loopback(self._resolve), Loopback(self._serve)
        self.endpoint, self.plain_url = self._hub.url, f"{self._files.url}/plain/samples.zip"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._hub.close()
        self._files.close()

    def expire_signatures(self):
        self.epoch += 1

    def gets(self):
        return [seen for seen in self.seen if seen.method == "GET"]

    def _version(self):
        return f'"{os.stat(self.archive).st_mtime_ns}"'

    def _signed_path(self):
        # Escapes that a client would change if it quoted the URL again.
        return f"/signed/blob?Expires={self.epoch}&Signature=secret%7E%2Bsig%41~"

    def _receive(self, host, handler):
        headers = handler.headers
        seen = Seen(
            host, handler.command, handler.path, headers["Range"], headers["Authorization"], handler.client_address[1]
        )
        self.seen.append(seen)
        time.sleep(self.delay)
        return self.fault(seen)

    def _resolve(self, handler):
        fault = self._receive("hub", handler)
        if isinstance(fault, tuple):
            return handler.reply(*fault)
        location = self._files.url + self._signed_path() + ("&OnlyOneRange=1" if handler.headers["Range"] else "")
        size = os.path.getsize(self.archive)
        linked = {"X-Linked-Size": size, "X-Linked-Etag": self._version(), "X-Repo-Commit": self.commit}
        return handler.reply(302, {"Location": location, **linked})

    def _serve(self, handler):
        fault, size = self._receive("files", handler), os.path.getsize(self.archive)
        if isinstance(fault, tuple):
            return handler.reply(*fault)
        if not handler.path.startswith("/plain/") and handler.path != self._signed_path():
            return handler.reply(403)
        headers = {"ETag": self._version(), "Accept-Ranges": "bytes"}
        if not handler.headers["Range"] or fault == "ignore range":
            handler.reply(200, {**headers, "Content-Length": size})
            return None if handler.command == "HEAD" else self._send(handler, 0, size)
        first, last = re.fullmatch(r"bytes=(\d*)-(\d*)", handler.headers["Range"]).groups()
        if not first and fault != "allow suffix":
            return handler.reply(501)
        start, end = (int(first), int(last or size - 1) + 1) if first else (max(0, size - int(last)), size)
        if end > size:
            return handler.reply(416, {"Content-Range": f"bytes */{size}"})
        if fault == "short range":
            end = start + (end - start + 1) // 2
        shift = fault == "wrong range"
        stated = f"bytes {start + shift}-{end - 1}/{size}"
        handler.reply(206, {**headers, "Content-Range": stated, "Content-Length": end - start})
        return self._misbehave(handler, fault, start, end - start)

    def _misbehave(self, handler, fault, start, length):
        if fault == "garble":
            handler.wfile.write(b"\0" * length)
        elif fault == "trickle":
            for offset in range(length):
                self._send(handler, start + offset, 1)
                if self._closed.wait(0.02):
                    return
        elif fault in ("drop", "stall"):
            self._send(handler, start, length // 2)
            self._closed.wait(30 if fault == "stall" else 0)
            handler.close_connection = True
        else:
            self._send(handler, start, length)

    def _send(self, handler, start, length):
        with open(self.archive, "rb") as stream:
            for offset in range(start, start + length, 1 << 20):
                count = min(1 << 20, start + length - offset)
                with self._counting:
                    self.bytes_sent += count
                handler.connection.sendfile(stream, offset, count)
