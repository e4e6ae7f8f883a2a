"""The routes of Confluent's Schema Registry API that a producer and a deserializer use."""

import json
import re
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

SCHEMA_ID = 100_001


class Registry(ThreadingHTTPServer):
    """`refusal` is a status that it answers everything with, or "hang up"."""

    def __init__(self, user, password):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.login = "Basic " + b64encode(f"{user}:{password}".encode()).decode()
        self.subjects, self.refusal = {}, None
        Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self._is_allowed():
            self.server.subjects[re.fullmatch(r"/subjects/(.+)/versions", self.path)[1]] = body["schema"]
            self._answer(200, {"id": SCHEMA_ID})

    def do_GET(self):
        if not self._is_allowed():
            return
        if self.path.partition("?")[0] == f"/schemas/ids/{SCHEMA_ID}":
            self._answer(200, {"schema": next(iter(self.server.subjects.values()))})
        else:
            self._answer(404, {"error_code": 40401, "message": "Not found"})

    def _is_allowed(self):
        refusal = self.server.refusal or (self.headers["authorization"] != self.server.login and 401)
        if isinstance(refusal, int) and refusal:
            self._answer(refusal, {"error_code": refusal, "message": "Refused"})
        return not refusal

    def _answer(self, status, document):
        self.send_response(status)
        self.send_header("content-type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass
