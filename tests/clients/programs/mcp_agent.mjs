// An OpenAI Agents loop, whose model is a script, turns a shared CSV into a chart.
import { Agent, MCPServerStdio, Usage, run } from "@openai/agents";

const plan = JSON.parse(process.argv[2]);
const box = { sandbox_name: "analysis" };
const code = `
import pandas as pd, matplotlib.pyplot as plt
totals = pd.read_csv("sales.csv").groupby("region").amount.sum()
totals.plot.bar()
plt.savefig("chart.png")
totals.to_dict()`;

const steps = [
  ["create_sandbox", { name: "analysis", language: "python" }],
  ["upload_file", { ...box, shared_path: "sales.csv", path: "sales.csv" }],
  ["run_code", { ...box, code, timeout_seconds: 240 }],
  ["download_file", { ...box, path: "chart.png", shared_path: "out/chart.png" }],
  ["destroy_sandbox", box],
];

let seen;
const model = {
  async getResponse({ input, tools }) {
    const results = [input].flat().filter((item) => item.type === "function_call_result");
    seen = { tools: tools.map((tool) => tool.name), results: results.map((item) => item.output) };
    const [name, args] = steps[results.length] ?? [];
    const item = name
      ? { type: "function_call", callId: name, name, arguments: JSON.stringify(args) }
      : {
          type: "message",
          role: "assistant",
          status: "completed",
          content: [{ type: "output_text", text: "Done." }],
        };
    return { usage: new Usage(), output: [item] };
  },
};

const server = new MCPServerStdio({
  command: plan.binary,
  args: ["mcp", "--share", plan.folder],
  env: process.env,
  clientSessionTimeoutSeconds: 300,
  timeout: 300_000,
});
await server.connect();
const agent = new Agent({ name: "analyst", model, mcpServers: [server] });
const { finalOutput } = await run(agent, "Chart sales.csv by region.");
await server.close();
console.log(JSON.stringify({ finalOutput, ...seen }));
