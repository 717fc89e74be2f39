"""The official Python client creates, runs, lists and destroys, on each transport and era."""

import asyncio
import json
import os
import sys
import uuid

from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client

plan = json.loads(sys.argv[1])
TRANSPORTS = {
    "stdio": lambda: StdioServerParameters(
        command=plan["binary"], args=["mcp"], env=dict(os.environ)
    ),
    "sse": lambda: sse_client(plan["url"] + "/sse", timeout=120),
    "http": lambda: plan["url"] + "/mcp",
}


async def exercise(client):
    async def call(tool, **arguments):
        return (await client.call_tool(tool, arguments)).structured_content

    name = str(uuid.uuid4())
    assert (await client.list_tools()).tools[0].name == "create_sandbox"
    assert (await call("create_sandbox", name=name, language="python"))["success"]
    assert (await call("run_code", sandbox_name=name, code="x = 6"))["success"]
    assert (await call("run_code", sandbox_name=name, code="print(x * 7)"))["output"] == "42\n"
    assert name in (await call("list_sandboxes"))["sandboxes"]
    assert (await call("destroy_sandbox", sandbox_name=name))["success"]
    assert (await client.call_tool("destroy_sandbox", {"sandbox_name": name})).is_error


async def main():
    revisions = {}
    for kind, transport in TRANSPORTS.items():
        for mode in ("legacy", "2026-07-28"):
            async with Client(transport(), mode=mode) as client:
                await exercise(client)
                revisions.setdefault(kind, []).append(client.protocol_version)
    print(json.dumps(revisions))


asyncio.run(main())
