"""ClickHouse's HTTP interface over chdb, for testing the URL path where no server can be installed.

    python -m tests.support.clickhouse_front FOLDER PORT PASSWORD

The engine is real. Sessions, users and compression are not there. chdb holds one folder in a process, so
tests run this as a child, through `Front`.
"""

import base64
import email
import re
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from tests.support.waiting import wait_until

USER = "auditor"
_WITH_DATA = re.compile(rb"(INSERT INTO \S+(?: \(.*?\))?) ((?:SELECT .*? )?FORMAT \w+)\n")


class Front:
    """`url` goes in `[clickhouse]`. It can be stopped, and started again on the same port."""

    def __init__(self, folder, password="s3cret"):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._arguments = [str(folder), str(self.port), password]
        self.url = f"http://{USER}:{password}@127.0.0.1:{self.port}/waybill"
        self.process = None

    def start(self):
        root = Path(__file__).parents[2]
        self.process = subprocess.Popen([sys.executable, "-m", __name__, *self._arguments], cwd=root)
        wait_until(self._listens)
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _listens(self):
        assert self.process.poll() is None, "the front ended"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        fields = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get_content_type() == "multipart/form-data":
            form = email.message_from_bytes(
                f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body
            )
            for part in form.get_payload():
                name = part.get_param("name", header="content-disposition")
                fields[name] = part.get_payload(decode=True).decode()
            body = b""
        if self.path.startswith("/ping"):
            return self._answer(200, b"Ok.\n")
        if self.headers.get("Authorization") != self.server.authorization:
            return self._refuse(
                403, "Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)"
            )
        statement = b"\n".join(filter(None, (fields.pop("query", "").encode(), body)))
        try:
            return self._answer(200, self.server.run(statement, fields))
        except RuntimeError as error:
            return self._refuse(500, str(error))

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass

    def _refuse(self, status, message):
        code = re.search(r"Code: (\d+)", message)
        self._answer(status, message.encode(), {"X-ClickHouse-Exception-Code": code[1] if code else "0"})

    def _answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


class _Server(ThreadingHTTPServer):
    def __init__(self, folder, port, password):
        import chdb
        from clickhouse_connect.driver._backend.chdb_backend import CHDB_TRANSPORT_SETTINGS

        self._connect = lambda: chdb.connect(folder)
        self._transport_only = CHDB_TRANSPORT_SETTINGS - {"database"}
        self._idle = defaultdict(list, {(): [self._connect()]})  # by settings: `readonly` cannot be undone
        self.authorization = "Basic " + base64.b64encode(f"{USER}:{password}".encode()).decode()
        super().__init__(("127.0.0.1", int(port)), _Handler)

    def handle_error(self, *arguments):
        if not isinstance(sys.exception(), ConnectionError):  # a client that was killed
            super().handle_error(*arguments)

    def run(self, statement, fields):
        parameters = {name[6:]: fields.pop(name) for name in list(fields) if name.startswith("param_")}
        settings = tuple(item for item in fields.items() if item[0] not in self._transport_only)
        try:
            connection = self._idle[settings].pop()
        except IndexError:
            connection = self._connect()
            for name, value in sorted(settings, key=lambda item: item[0] == "readonly"):
                connection.query(f"USE `{value}`" if name == "database" else f"SET {name} = '{value}'")
        try:
            if insert := _WITH_DATA.match(statement):
                with tempfile.NamedTemporaryFile() as data:
                    data.write(statement[insert.end() :])
                    data.flush()
                    connection.query(f"{insert[1].decode()} FROM INFILE '{data.name}' {insert[2].decode()}")
                return b""
            return connection.query(statement.decode(), "TabSeparated", params=parameters).bytes()
        finally:
            self._idle[settings].append(connection)


if __name__ == "__main__":
    _Server(*sys.argv[1:]).serve_forever()
