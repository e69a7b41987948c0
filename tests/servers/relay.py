"""Stands between Loadbay and a server, and fails on request."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _Pipe(socketserver.BaseRequestHandler):
    def handle(self):
        relay = self.server
        with suppress(OSError), socket.create_connection(relay.upstream) as server:
            for end in (server, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not relay.is_down:
                for end in select.select([server, self.request], [], [], 0.05)[0]:
                    if not (data := end.recv(65536)) or relay.is_down:
                        return
                    if end is server and relay.allowance is not None:
                        relay.allowance -= len(data)
                        if relay.allowance < 0 and relay.stalls:
                            continue
                        if relay.allowance < 0:
                            return
                    (self.request if end is server else server).sendall(data)


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    is_down = False
    allowance = None  # the bytes that the server may still send
    stalls = False  # whether it then falls silent, rather than hang up

    def __init__(self, port, host="127.0.0.1"):
        super().__init__(("127.0.0.1", 0), _Pipe)
        self.upstream, self.port = (host, port), self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    @contextmanager
    def outage(self):
        self.is_down = True
        try:
            yield
        finally:
            self.is_down = False

    def __exit__(self, *error):
        self.is_down = True
        self.shutdown()
        self.server_close()
