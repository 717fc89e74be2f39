// The "How to connect" dialog. It never shows the key itself.

import { hasKey } from "./api.js";
import { byId, element } from "./page.js";

function recipes(url, keyed) {
  const header = keyed ? ' -H "Authorization: Bearer $SANDBOXED_API_KEY"' : "";
  const mcpHeader = header.replace("-H", "--header");
  return {
    REST: `curl${header} ${url}/api/v1/run -d '{"language": "python", "code": "print(6 * 7)"}'`,
    "MCP, here for Claude Code": `claude mcp add --transport http sandboxed ${url}/mcp${mcpHeader}`,
    "The command line and the C, Go and Python SDKs":
      `export SANDBOXED_URL=${url}${keyed ? " SANDBOXED_API_KEY=…" : ""}\nsandboxed list`,
    "Programs written for E2B":
      `export E2B_API_URL=${url} E2B_SANDBOX_URL=${url}\n` +
      `export E2B_API_KEY=${keyed ? "$SANDBOXED_API_KEY" : "e2b_0"} E2B_DOMAIN=localhost`,
  };
}

byId("show-connect").addEventListener("click", () => {
  const parts = Object.entries(recipes(location.origin, hasKey())).flatMap(([title, text]) => [
    element("h3", {}, title),
    element("pre", { tabIndex: 0 }, text),
  ]);
  byId("recipes").replaceChildren(...parts);
  byId("connect").showModal();
});
