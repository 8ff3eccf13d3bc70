"""Faults between a real API server and its etcd, and a load balancer in front of several API servers."""

import re
import socket
import threading
from contextlib import suppress
from copy import copy
from urllib.parse import urlsplit

from dev.api import Api
from dev.controlplane import ControlPlane
from dev.processes import free_port

NODES_PREFIX, MACHINES_PREFIX = b"/registry/minions/", b"/registry/cluster.x-k8s.io/machines/"
_PREFACE_BYTES, _HEADER_BYTES, _DATA = 24, 9, 0  # of HTTP/2
# gRPC's five bytes, then a WatchRequest, its create_request, and that one's key.
_WATCH_OF = re.compile(rb".{5}\x0a.\x0a.(/registry/[a-z0-9./-]+/)", re.DOTALL)


class Balancer:
    """New connections go to the port `target`. Those that are open stay where they are."""

    def __init__(self, target):
        self.target, self._listener = target, socket.create_server(("127.0.0.1", 0))
        self.port, self._sockets = self._listener.getsockname()[1], [self._listener]

    def __enter__(self):
        _in_background(self._accept)
        return self

    def __exit__(self, *_):
        _close(*self._sockets)

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            try:
                server = socket.create_connection(("127.0.0.1", self.target))
            except OSError:
                client.close()
                continue
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets += client, server
            self._join(client, server)

    def _join(self, client, server):
        def pipe(source, sink):
            while data := source.recv(65536):
                sink.sendall(data)

        _in_background(lambda: pipe(client, server), client, server)
        _in_background(lambda: pipe(server, client), client, server)


class EtcdRelay(Balancer):
    def __init__(self, target):
        super().__init__(target)
        self._lagging, self._held, self._lock = set(), [], threading.Lock()
        self._connected = threading.Event()
        self._connected.set()

    def lag(self, prefix):
        """The API server's watch cache of those objects hears nothing more. Reads and writes go on."""
        self._lagging.add(prefix)

    def cut_off(self):
        """Nothing gets through, and no connection is closed."""
        self._connected.clear()

    def heal(self):
        with self._lock:
            for client, frame in self._held:
                with suppress(OSError):
                    client.sendall(frame)
            self._lagging, self._held = set(), []
        self._connected.set()

    def _join(self, client, server):
        watches, sending = {}, threading.Lock()  # the prefix, by HTTP/2 stream

        def to_server(frame):
            with sending:
                server.sendall(frame)

        def requests():
            with client.makefile("rb") as reader:
                server.sendall(reader.read(_PREFACE_BYTES))
                for data_of, frame in _frames(reader):
                    if data_of and (watch := _WATCH_OF.match(frame, _HEADER_BYTES)):
                        watches[data_of] = watch[1]
                    self._connected.wait()
                    to_server(frame)

        def answers():
            with server.makefile("rb") as reader:
                for data_of, frame in _frames(reader):
                    self._connected.wait()
                    with self._lock:
                        if watches.get(data_of) in self._lagging:
                            self._held.append((client, frame))
                            to_server(_window_update(len(frame)))  # Or what is held would stall every other stream.
                        else:
                            client.sendall(frame)

        _in_background(requests, client, server)
        _in_background(answers, client, server)


class RelayedPlane(ControlPlane):
    """Its API server reaches etcd through `relay`."""

    def __enter__(self):
        self.relay = self._children.enter_context(EtcdRelay(urlsplit(self.etcd_url).port))
        self._children.callback(self.relay.heal)
        return super().__enter__()

    def start_api_server(self):
        direct, self.etcd_url = self.etcd_url, f"http://127.0.0.1:{self.relay.port}"
        try:
            super().start_api_server()
        finally:
            self.etcd_url = direct

    def second_api_server(self):
        """The same cluster through another API server, which has a connection of its own to etcd."""
        twin = copy(self)
        twin.port = free_port()
        twin.url = f"https://127.0.0.1:{twin.port}"
        twin.api = Api(twin.url, self.ca, (self.folder / "tokens.csv").read_text().partition(",")[0])
        ControlPlane.start_api_server(twin)
        return twin


def _window_update(size):
    """The frame that lets the peer send so many more bytes on the connection."""
    return (4).to_bytes(3) + bytes([8, 0]) + (0).to_bytes(4) + size.to_bytes(4)


def _frames(reader):
    """Each frame, after its stream's number if it is a DATA frame."""
    while len(header := reader.read(_HEADER_BYTES)) == _HEADER_BYTES:
        yield header[3] == _DATA and int.from_bytes(header[5:]), header + reader.read(int.from_bytes(header[:3]))


def _in_background(work, *close_after):
    def run():
        with suppress(OSError, ValueError):
            work()
        _close(*close_after)

    threading.Thread(target=run, daemon=True).start()


def _close(*sockets):
    for one in sockets:
        with suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)
        one.close()
