// Each official TypeScript client creates, runs, lists and destroys, on each transport that it has.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";

const plan = JSON.parse(process.argv[2]);
const patience = { timeout: 240_000 };
const requestInit = { headers: plan.key ? { Authorization: `Bearer ${plan.key}` } : {} };

async function firstGeneration(name, hasHttp = true) {
  const parts = ["index", "stdio", "sse", ...(hasHttp ? ["streamableHttp"] : [])];
  const modules = await Promise.all(parts.map((part) => import(`${name}/client/${part}.js`)));
  const call = (client, params, options) => client.callTool(params, undefined, options);
  return Object.assign({ call }, ...modules);
}

async function secondGeneration(mode) {
  return {
    ...(await import("@modelcontextprotocol/client")),
    ...(await import("@modelcontextprotocol/client/stdio")),
    options: mode ? { versionNegotiation: { mode } } : {},
    call: (client, params, options) => client.callTool(params, options),
  };
}

const clients = {
  "1.8.0": () => firstGeneration("mcp-2024-11-05", false),
  "1.12.3": () => firstGeneration("mcp-2025-03-26"),
  "1.17.5": () => firstGeneration("mcp-2025-06-18"),
  "1.32.3": () => firstGeneration("@modelcontextprotocol/sdk"),
  "2.6.0": () => secondGeneration(),
  "2.6.0 stateless": () => secondGeneration({ pin: "2026-07-28" }),
};

const transports = {
  stdio: (sdk) =>
    new sdk.StdioClientTransport({ command: plan.binary, args: ["mcp"], env: process.env }),
  sse: (sdk) => new sdk.SSEClientTransport(new URL(`${plan.url}/sse`), { requestInit }),
  http: (sdk) =>
    sdk.StreamableHTTPClientTransport &&
    new sdk.StreamableHTTPClientTransport(new URL(`${plan.url}/mcp`), { requestInit }),
};

async function exercise(sdk, transport) {
  const client = new sdk.Client({ name: "test", version: "1" }, sdk.options);
  await client.connect(transport, patience);
  const call = (name, args, options) =>
    sdk.call(client, { name, arguments: args }, { ...patience, ...options });
  const fields = async (...args) => (await call(...args)).structuredContent;

  // From here on the client holds results to the tools' schemas.
  const { tools } = await client.listTools();
  assert.equal(tools[0].name, "create_sandbox");

  const name = randomUUID();
  const box = { sandbox_name: name };
  const created = await fields("create_sandbox", { name, language: "python" });
  assert.ok(created.success && created.sandbox_id);

  const ran = await call("run_code", { ...box, code: "print(6 * 7)" });
  assert.deepEqual(ran.content, [{ type: "text", text: "42\n" }]);
  assert.equal(ran.structuredContent.exit_code, 0);

  // The command ends only once its progress has been seen, by a second call beside it.
  let release;
  const onprogress = () => (release ??= call("write_file", { ...box, path: "go", content: "" }));
  const command = "until [ -e go ]; do sleep 0.02; done; exit 3";
  const waited = await fields("run_command", { ...box, command, timeout_seconds: 200 }, { onprogress });
  assert.equal(waited.exit_code, 3);
  await release;

  const stop = new AbortController();
  const endless = { ...box, command: "echo $$ >pid; exec sleep 600", timeout_seconds: 600 };
  const cancelled = assert.rejects(call("run_command", endless, { signal: stop.signal }));
  const awaited = async (condition) => {
    const command = `until ${condition}; do sleep 0.02; done`;
    assert.ok((await fields("run_command", { ...box, command, timeout_seconds: 120 })).success);
  };
  await awaited("[ -s pid ]");
  stop.abort();
  await cancelled;
  await awaited("! kill -0 $(cat pid)");

  assert.ok((await fields("list_sandboxes", {})).sandboxes.includes(name));
  assert.ok((await fields("destroy_sandbox", box)).success);
  assert.ok(!(await fields("list_sandboxes", {})).sandboxes.includes(name));
  assert.ok((await call("run_code", { ...box, code: "1" })).isError);
  await client.close();
}

const passed = {};
for (const version of plan.clients ?? Object.keys(clients)) {
  const sdk = await clients[version]();
  passed[version] = [];
  for (const kind of plan.transports) {
    const transport = transports[kind](sdk);
    if (transport) {
      console.error(version, kind);
      await exercise(sdk, transport);
      passed[version].push(kind);
    }
  }
}
console.log(JSON.stringify(passed));
