"""E2B's protocol by hand, for what no SDK would send."""

import contextlib
import json
import struct

from harness import Api

STREAM = {"Content-Type": "application/connect+json"}


def frame(message, flags=0):
    text = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack(">BI", flags, len(text)) + text


def read_frames(response):
    while header := response.read(5):
        yield json.loads(response.read(struct.unpack(">BI", header)[1]))


def control(api):
    """The same client, sending its key as E2B's do."""
    client = Api(api.url)
    client.headers = {"X-API-KEY": api.key or "e2b_00"}
    return client


class Box:
    """`api` is addressed to the sandbox, with its token and no key."""

    def __init__(self, owner, **fields):
        body = {"templateID": "base", "timeout": 900} | fields
        self.created = control(owner).post("/v2/sandboxes", body).expect(201)
        self.id = self.created["sandboxID"]
        owner.made.append(self.id)
        self.api = Api(owner.url)
        self.api.headers = {
            "E2b-Sandbox-Id": self.id,
            "X-Access-Token": self.created["envdAccessToken"],
        }

    @contextlib.contextmanager
    def stream(self, method, body, **headers):
        body = frame(body) if isinstance(body, dict) else body
        with self.api.open("POST", f"/{method}", body, headers=STREAM | headers) as response:
            assert response.status == 200
            yield read_frames(response)

    def stream_error(self, method, body):
        with self.stream(method, body) as frames:
            return list(frames)[-1].get("error", {}).get("code")
