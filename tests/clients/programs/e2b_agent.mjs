// OpenAI Agents' own E2B client, with its defaults.
import { E2BSandboxClient } from "@openai/agents-extensions/sandbox/e2b";

const session = await new E2BSandboxClient().create();
const output = await session.execCommand({ cmd: "echo $((6 * 7)) >answer; cat $PWD/answer; pwd" });
await session.close();
console.log(JSON.stringify(output));
