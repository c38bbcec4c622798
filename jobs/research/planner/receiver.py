"""Prints each webhook. A real receiver must verify it first: see docs/schedules.md."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        end = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(self.headers["webhook-id"], end["type"], end["data"].get("result"), flush=True)
        self.send_response(204)
        self.end_headers()


HTTPServer(("127.0.0.1", 8000), Receiver).serve_forever()
