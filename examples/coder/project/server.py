"""Answers GET /some%20words with those words as a headline."""

from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

from titlecase import titlecase  # type: ignore[import-untyped]


class Headlines(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(titlecase(unquote(self.path[1:])).encode())


server = HTTPServer(("localhost", 8000), Headlines)
print("listening on port 8000")
server.serve_forever()
