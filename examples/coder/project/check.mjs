import assert from "node:assert";
import ms from "ms";

const signal = AbortSignal.timeout(ms("2m"));
const reply = await fetch("http://127.0.0.1:8000/code runs safely", { signal });
assert.strictEqual(await reply.text(), "Code Runs Safely");
console.log("1 check passed");
