"""Stands in for llama-server. A model's file holds GGUF and then its one answer, or the word broken or crash."""

import argparse
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


def install(folder, monkeypatch):
    """Put this file first on the path, as llama-server."""
    folder.mkdir()
    program = folder / "llama-server"
    program.write_text(f"#!{sys.executable} -IS\n{Path(__file__).read_text()}")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def save_gguf(folder, *names, text="An answer."):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"GGUF{text}")
    return folder


def main():
    parser = argparse.ArgumentParser()
    for option in ("--model", "--mmproj", "--alias", "--host", "--port"):
        parser.add_argument(option, required=True)
    options = parser.parse_args()
    text = Path(options.model).read_text().removeprefix("GGUF")
    if text == "broken":
        sys.exit("loading\nerror loading model: unknown architecture\nexiting")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, {})

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            if text == "crash":
                sys.exit("error: out of memory")
            is_allowed = self.headers["Authorization"] == f"Bearer {os.environ['LLAMA_API_KEY']}"
            self.send(200 if is_allowed else 401, {"choices": [{"message": {"content": text}}]})

        def send(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    HTTPServer((options.host, int(options.port)), Handler).serve_forever()


if __name__ == "__main__":
    main()
