"""An origin that speaks HTTP/2, and honours flow control."""

import contextlib
import socket
import threading

import h2.config
import h2.connection
import h2.events
import h2.exceptions


class H2Origin:
    """`answer(session, stream, headers, body)` is called for each complete request."""

    def __init__(self, context, answer=None, answer_http1=None):
        context.set_alpn_protocols(["h2"])
        self.answer = answer or (lambda session, stream, *_: session.reply(stream, [b"ok"]))
        self.answer_http1 = answer_http1
        self.requests = []
        self.connections = 0
        self._context = context
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.close()

    def url(self, host, path="/"):
        return f"https://{host}:{self.port}{path}"

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(sock,), daemon=True).start()

    def _serve(self, plain):
        with (
            contextlib.suppress(OSError, h2.exceptions.H2Error),
            self._context.wrap_socket(plain, server_side=True) as sock,
        ):
            if self.answer_http1 and sock.selected_alpn_protocol() != "h2":
                self.answer_http1(sock)
                return
            session = Session(sock)
            while True:
                while not session.complete:
                    session.read()
                stream = session.complete.pop(0)
                self.requests.append(session.requests.pop(stream))
                self.answer(session, stream, *self.requests[-1])


class Session:
    def __init__(self, sock):
        self.sock = sock
        self.h2 = h2.connection.H2Connection(
            h2.config.H2Configuration(client_side=False, header_encoding="latin-1")
        )
        self.h2.initiate_connection()
        self.requests = {}
        self.complete = []
        self.flush()

    def flush(self):
        self.sock.sendall(self.h2.data_to_send())

    def read(self):
        if not (data := self.sock.recv(65536)):
            raise ConnectionResetError
        for event in self.h2.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                self.requests[event.stream_id] = (dict(event.headers), bytearray())
            elif isinstance(event, h2.events.DataReceived):
                self.requests[event.stream_id][1].extend(event.data)
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.StreamEnded):
                self.complete.append(event.stream_id)
        self.flush()

    def reply(self, stream, chunks, headers=(), trailers=None):
        self.h2.send_headers(stream, [(":status", "200"), *headers])
        for chunk in chunks:
            while self.h2.local_flow_control_window(stream) < len(chunk):
                self.read()
            self.h2.send_data(stream, chunk)
            self.flush()
        if trailers:
            self.h2.send_headers(stream, trailers, end_stream=True)
        else:
            self.h2.end_stream(stream)
        self.flush()
