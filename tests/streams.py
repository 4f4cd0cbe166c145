"""A network camera on loopback: JPEG frames over RTSP (RFC 2326 and 2435) or HTTP, behind a password."""

import base64
import contextlib
import re
import socket
import socketserver
import struct
import threading
import time

import cv2

SECRET = "s3cr3t"
_SDP = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\nm=video 0 RTP/AVP 26\r\na=control:v\r\n"
)


def _rtp(jpeg, shape, sequence, seconds):
    """The frame's packets, each framed for the RTSP connection."""
    tables = b"".join(jpeg[match.end() + 1 :][:64] for match in re.finditer(b"\xff\xdb\x00\x43", jpeg[:200]))
    scan = jpeg[jpeg.index(b"\xff\xda") + 14 : -2]
    for number, offset in enumerate(range(0, len(scan), 8000), sequence):
        last = offset + 8000 >= len(scan)
        packet = struct.pack(">BBHII", 0x80, 26 | last << 7, number % 2**16, int(seconds * 90_000) % 2**32, 1)
        packet += struct.pack(">IBBBB", offset, 1, 255, shape[1] // 8, shape[0] // 8)
        packet += (b"" if offset else struct.pack(">HH", 0, len(tables)) + tables) + scan[offset : offset + 8000]
        yield struct.pack(">cBH", b"$", 0, len(packet)) + packet


class _Client(socketserver.StreamRequestHandler):
    def handle(self):
        stream = self.server.stream
        stream.connections.append(self.request)
        with contextlib.suppress(OSError):
            if self._greet(stream.scheme == "rtsp"):
                self._play(stream)

    def _greet(self, rtsp):
        while request := b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n"), b"")).decode():
            head = "RTSP/1.0 {}\r\nCSeq: " + re.search(r"CSeq: (\d+)", request)[1] if rtsp else "HTTP/1.0 {}"
            if base64.b64encode(f"gate:{SECRET}".encode()).decode() not in request:
                self.wfile.write(f'{head.format("401 No")}\r\nWWW-Authenticate: Basic realm="c"\r\n\r\n'.encode())
                if not rtsp:
                    return False
                continue
            more = {
                "DESCRIBE": f"Content-Type: application/sdp\r\nContent-Length: {len(_SDP)}\r\n\r\n{_SDP}",
                "SETUP": "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
                "GET": "Content-Type: multipart/x-mixed-replace;boundary=frame\r\n\r\n",
            }.get(method := request.split()[0], "Session: 1\r\n\r\n")
            self.wfile.write(f"{head.format('200 OK')}\r\n{more}".encode())
            if method in ("PLAY", "GET"):
                return True
        return False

    def _play(self, stream):
        sequence, start = 0, time.monotonic()
        while True:
            time.sleep(stream.interval)
            if not stream.flowing.is_set():
                if self.request not in stream.connections:
                    return
                continue
            picture = stream.picture(stream.sent)
            jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()
            if stream.scheme == "rtsp":
                packets = list(_rtp(jpeg, picture.shape, sequence, time.monotonic() - start))
                sequence += len(packets)
            else:
                packets = [
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg),
                    jpeg,
                    b"\r\n",
                ]
            self.wfile.write(b"".join(packets))
            stream.sent += 1


class Stream:
    """`picture` gives the frame with each number. Clear `flowing` to stall it."""

    def __init__(self, scheme, picture, interval=1 / 30):
        self.scheme, self.picture, self.interval, self.port = scheme, picture, interval, 0
        self.sent, self.connections, self.flowing = 0, [], threading.Event()
        self.flowing.set()

    @property
    def address(self):
        return f"{self.scheme}://gate:{SECRET}@127.0.0.1:{self.port}/live?key={SECRET}"

    def start(self):
        options = {"allow_reuse_address": True, "daemon_threads": True}
        self._server = type("Server", (socketserver.ThreadingTCPServer,), options)(("127.0.0.1", self.port), _Client)
        self._server.stream, self.port = self, self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def kill(self, *details):
        self._server.shutdown()
        self._server.server_close()
        while self.connections:
            with contextlib.suppress(OSError):
                self.connections.pop().shutdown(socket.SHUT_RDWR)

    __enter__, __exit__ = start, kill


def eventually(condition, seconds=30):
    """The condition's first true value."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.02)
    return value
