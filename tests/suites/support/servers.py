"""Small loopback servers: DNS, a web server and a proxy."""

import contextlib
import http.server
import socket
import socketserver
import threading

from support.addresses import GATEWAY
from support.packets import dns_answer, dns_name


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
            self.server.questions.append(dns_name(query))
            answer = dns_answer(query, None if self.server.late else "127.0.0.1")
            channel.sendto(answer, self.client_address)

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
                splice(self.connection, vault)

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.urls, server.url = [], f"http://127.0.0.1:{server.server_port}"
    # For a machine whose fabric forwards the port.
    server.guest_url = f"http://{GATEWAY}:{server.server_port}"
    return running(server)


def splice(one, other):
    """Copies both ways, without delay, until both sides have ended."""

    def copy(source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    back = threading.Thread(target=copy, args=(other, one), daemon=True)
    back.start()
    copy(one, other)
    back.join()
