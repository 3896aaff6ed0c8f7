"""Small loopback servers: DNS, a web server and a proxy."""

import contextlib
import http.server
import socket
import socketserver
import threading


@contextlib.contextmanager
def running(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.05,))
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


def dns():
    """Says that every name is 127.0.0.1, or that none exists while `server.late` is set."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, channel = self.request
            question = query[12 : query.index(b"\0", 12) + 5]
            self.server.questions.append(question)
            has_answer = question[-4:-2] == b"\0\1" and not self.server.late
            flags = b"\x81\x83" if self.server.late else b"\x81\x80"
            answer = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4\x7f\0\0\1" * has_answer
            header = query[:2] + flags + b"\0\1\0" + bytes([has_answer]) + b"\0\0\0\0"
            channel.sendto(header + question + answer, self.client_address)

    server = socketserver.UDPServer(("127.0.0.1", 53), Handler)
    server.questions, server.late = [], False
    return running(server)


def web(content, failures=()):
    """Serves `content` for any URL, as a proxy too, after failing in each of the given ways."""
    failures = list(failures)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.urls.append(self.path)
            failure = failures.pop(0) if failures else None
            self.send_response(failure if isinstance(failure, int) else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:1000] if failure else content)

        def do_CONNECT(self):
            with socket.create_connection(("127.0.0.1", int(self.path.rsplit(":", 1)[1]))) as vault:
                self.send_response(200)
                self.end_headers()
                threading.Thread(target=relay, args=(vault, self.connection), daemon=True).start()
                relay(self.connection, vault)

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.urls, server.url = [], f"http://127.0.0.1:{server.server_port}"
    return running(server)


def relay(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
