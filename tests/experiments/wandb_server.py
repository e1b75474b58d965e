"""Stands in for W&B's service on loopback. It answers the real client, and keeps what it gets."""

import collections
import contextlib
import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ENTITY = "lab"


class Service(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = collections.defaultdict(dict)
        self.history = collections.defaultdict(list)
        self.files, self.views, self.committed = {}, [], []
        self.refuses_views = False

    def group(self, name):
        """The runs of a group by their display names, each with its row and its history."""
        return {
            run["displayName"]: {
                "row": json.loads(run["config"]).get("row", {}).get("value"),
                "history": self.history[key],
            }
            for key, run in self.runs.items()
            if run.get("groupName") == name
        }

    def answer(self, operation, given):
        if operation == "UpsertBucket":
            name = given.get("name") or given["id"]
            self.runs[name] |= {key: value for key, value in given.items() if value}
            project = {"id": "p", "name": "guess-solo", "entity": {"id": "e", "name": ENTITY}}
            bucket = {"id": name, "name": name, "project": project, "config": "{}"}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if operation == "RunResumeStatus":
            return {"model": {"id": "p", "name": "guess-solo", "bucket": None}}
        if operation == "CreateRunFiles":
            files = [self.upload(f"{given['run']}/{name}", name) for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if operation == "ArtifactType":
            return {"project": None}
        if operation == "CreateArtifact":
            artifact = {"id": "a", "state": "PENDING", "artifactSequence": {"latestArtifact": None}}
            return {"createArtifact": {"artifact": artifact}}
        if operation == "CreateArtifactManifest":
            manifest = {"id": "m", "file": self.upload("artifact/manifest", "manifest")}
            return {"createArtifactManifest": {"artifactManifest": manifest}}
        if operation == "CreateArtifactFiles":
            names = [file["name"] for file in given["input"]["artifactFiles"]]
            nodes = [self.upload(f"artifact/{n}", n) | {"artifact": {"id": "a"}} for n in names]
            return {"createArtifactFiles": {"files": {"edges": [{"node": n} for n in nodes]}}}
        if operation == "CommitArtifact":
            self.committed.append(given)
            return {"commitArtifact": {"artifact": {"id": "a", "digest": ""}}}
        if operation == "UpsertView2":
            self.views.append(given)
            return {"upsertView": {"view": {"id": "v", "name": given["name"]}, "inserted": True}}
        viewer = {"id": "u", "entity": ENTITY, "username": ENTITY, "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}}

    def upload(self, path, name):
        return {"name": name, "uploadUrl": f"{self.url}/upload/{path}", "uploadHeaders": []}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.body() or "{}")
        if self.path.endswith("/file_stream"):
            lines = body.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            self.server.history[self.path.split("/")[-2]] += map(json.loads, lines)
            return self.reply({})
        operation = re.search(r"(?:query|mutation)\s*(\w*)", body["query"])[1]
        if operation == "UpsertView2" and self.server.refuses_views:
            return self.reply({"errors": [{"message": "permission denied"}]}, 403)
        try:
            self.reply({"data": self.server.answer(operation, body.get("variables") or {})})
        except LookupError as error:  # Without an answer, the client would try for ever.
            self.reply({"errors": [{"message": repr(error)}]}, 400)

    def do_PUT(self):
        self.server.files[self.path.removeprefix("/upload/")] = self.body()
        self.reply({})

    def body(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(content) if self.headers["Content-Encoding"] == "gzip" else content

    def reply(self, values, status=200):
        content = json.dumps(values).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    with Service() as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        try:
            yield service
        finally:
            service.shutdown()
