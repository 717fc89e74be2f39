aliases: [js, javascript, nodejs]
extensions: [js, cjs, mjs]
shebangs: [node, nodejs]
image: node:24.12-bookworm

file: main.cjs
probe: console.log("ok")
run: [node, --require, "{node/preload.cjs}", "{file}"]
# Without the option, stopping a busy timer callback ends the process.
session: [node, --no-force-async-hooks-checks, "{node/session.cjs}"]
search_paths:
  NODE_PATH: /home/user/.local/lib/node_modules

install: apt install nodejs npm
