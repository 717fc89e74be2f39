// The session driver for Node 18 and later; src/wire/driver.h has the contract.
//
// Cells run through the inspector's REPL mode, which allows top-level await and a second `const` of
// one name. A worker reads the requests, since only another thread can stop a busy loop.
"use strict";

const fs = require("fs");
const inspector = require("inspector");
const Module = require("module");
const net = require("net");
const path = require("path");
const util = require("util");
const v8 = require("v8");
const threads = require("worker_threads");

// A cell's declarations are global, and `const process = require("process")` is an everyday one.
const { process, Buffer, setImmediate, setTimeout, Atomics, JSON, Map, Math, Set } = globalThis;
const { Boolean, Error, Number, Object, Promise, String, Symbol, SyntaxError } = globalThis;

const REQUEST_FD = 3;
const REPLY_FD = 4;
const BUSY_AFTER_MS = 200;
const LINGER_MS = 2000;
const MAX_CAUSES = 16;

// ---- The worker ----

function readRequests(onRequest) {
  let unread = "";
  const pipe = new net.Socket({ fd: REQUEST_FD, writable: false }).setEncoding("utf8");
  pipe.on("end", () => process.kill(process.pid, "SIGKILL"));
  pipe.on("data", (text) => {
    const requests = (unread + text).split("\0\0");
    unread = requests.pop();
    for (const request of requests) onRequest(request.split("\0").map(splitPair));
  });
}

function splitPair(text) {
  const at = text.indexOf("=");
  return [text.slice(0, at), text.slice(at + 1)];
}

// `running` holds the number of the cell that has yet to be answered, or 0. Whichever thread takes it
// away decides how the cell ends, so a termination never lands in the middle of a reply.
function watch(running) {
  function terminateIfStillIn(count) {
    if (Atomics.compareExchange(running, 0, count, 0) !== count) return;
    const debug = new inspector.Session();
    debug.connectToMainThread();
    debug.post("Runtime.terminateExecution", () => {
      // Node would otherwise announce at its exit that it is waiting for a debugger.
      setImmediate(() => debug.disconnect());
      Atomics.store(running, 0, count);
      threads.parentPort.postMessage([["interrupt", String(count)]]);
    });
  }

  readRequests((request) => {
    // Set here, since a callback of an earlier cell may keep the main thread from ever starting it.
    const { count, interrupt } = Object.fromEntries(request);
    if (interrupt) setTimeout(terminateIfStillIn, BUSY_AFTER_MS, Number(interrupt));
    else Atomics.store(running, 0, Number(count));
    threads.parentPort.postMessage(request);
  });
  send("ready message");
}

// ---- Imports, which only modules may have, become calls ----

const STRING = String.raw`"(?:\\[^]|[^"\\\n])*"|'(?:\\[^]|[^'\\\n])*'`;
const NOT_CODE = [
  String.raw`//.*|/\*[^]*?\*/`,
  STRING,
  String.raw`\x60(?:\\[^]|[^\x60\\])*\x60`,
  String.raw`/(?<=[=(,:!&|?]\s*/)(?:\\.|\[(?:\\.|[^\]\\\n])*\]|[^/\\\n])+/`,
].join("|");
const MODULE_SYNTAX = new RegExp(
  String.raw`${NOT_CODE}|(?<![\p{ID_Continue}$.])(?:` +
    String.raw`import\b\s*(?:(?<clause>(?:[\p{ID_Continue}$\s,*]|\{[^{}]*\})+?)\bfrom\s*)?` +
    String.raw`(?<name>${STRING})(?:\s*(?:with|assert)\s*(?<attributes>\{[^{}]*\}))?` +
    String.raw`|(?<dynamic>import(?=\s*\((?![^()]*\)\s*\{))|import(?=\.meta\b))` +
    String.raw`|(?<exported>export\s+(?:default\s|(?=(?:const|let|var|function|class|async)\b))` +
    String.raw`|export\s*\{[^{}]*\}(?!\s*from\b)))`,
  "gu",
);

function importStatement({ clause = "", name, attributes }) {
  const options = attributes ? `, { with: ${attributes}, assert: ${attributes} }` : "";
  const namespace = `await __import(${name}${options})`;
  const [, named] = clause.match(/\{([^]*)\}/) ?? [];
  const [, whole] = clause.match(/\*\s*as\s+(\S+)/) ?? [];
  const [, single] = clause.match(/^([^\s,{*]+)/) ?? [];

  const bindings = [
    single && `{ default: ${single} }`,
    named && `{${named.replace(/\s+as\s+/g, ": ")}}`,
    whole,
  ].filter(Boolean);
  const declarations = bindings.map((binding) => `const ${binding} = ${namespace};`);
  return declarations.join(" ") || `void (${namespace});`;
}

// Every line keeps its number.
function asScript(source) {
  return source.replace(MODULE_SYNTAX, (text, ...rest) => {
    const found = rest.at(-1);
    if (found.dynamic) return "__import";
    if (found.exported) return text.replace(/\S/g, " ");
    if (!found.name) return text;
    const statement = importStatement(found);
    return statement + "\n".repeat(text.split("\n").length - statement.split("\n").length);
  });
}

// ---- Loading, from wherever the working directory now is ----

function standIn() {
  const file = path.join(process.cwd(), "main.js");
  const paths = Module._nodeModulePaths(process.cwd());
  return Object.assign(new Module(file), { filename: file, paths });
}

// An agent edits a module and loads it again, and would otherwise get the old one.
const stamps = new Map();

function stampOf(file) {
  try {
    const { ino, size, mtimeMs } = fs.statSync(file);
    return `${ino}-${size}-${mtimeMs}`;
  } catch {
    return "absent";
  }
}

function noteModules() {
  for (const file of Object.keys(require.cache))
    if (!stamps.has(file) && file !== __filename && !/\/node_modules\/|\.node$/.test(file))
      stamps.set(file, stampOf(file));
}

// All of them, since one may hold what it took from another.
function forgetModulesIfEdited() {
  if ([...stamps].every(([file, stamp]) => stamp === stampOf(file))) return;
  for (const file of stamps.keys()) delete require.cache[file];
  stamps.clear();
}

// What `import` has loaded cannot be forgotten, but an edited file can be given a new URL.
const importedStamps = new Map();

function freshName(name) {
  if (!/^\.{0,2}\/[^?#]*$/.test(name)) return name;
  const file = path.resolve(name);
  const stamp = stampOf(file);
  if (!importedStamps.has(file)) importedStamps.set(file, stamp);
  return importedStamps.get(file) === stamp ? name : `${name}?${stamp}`;
}

function importFromHere(name, options) {
  const module = standIn();
  module._compile("exports.load = (name, options) => import(name, options)", module.filename);
  return module.exports.load(freshName(String(name)), options);
}

// Node remembers that a package.json was missing, which would outlast an `npm install`.
function requireFromHere(name) {
  const require = Module.createRequire(standIn().filename);
  const top = /^(@[^/]+\/)?\w[^/:]*(?=\/|$)/.exec(name)?.[0];
  const isIn = (directory) => ["", ".js"].some((end) => fs.existsSync(`${directory}/${top}${end}`));
  if (top && require.resolve.paths(name)?.some(isIn) === false)
    throw Object.assign(new Error(`Cannot find module '${name}'`), { code: "MODULE_NOT_FOUND" });
  return require(name);
}

// ---- Replies ----

function send(line) {
  const bytes = Buffer.from(`${line}\n`);
  for (let sent = 0; sent < bytes.length; ) sent += fs.writeSync(REPLY_FD, bytes, sent);
}

function toJson(value) {
  const wellFormed = (text) => Buffer.from(text).toString();
  return JSON.stringify(value, (_, part) => (typeof part === "string" ? wellFormed(part) : part));
}

function bundleOf(value) {
  const bundle = { "text/plain": util.inspect(value, { depth: 4 }) };
  const rich = value?.[Symbol.for("Jupyter.display")];
  return typeof rich === "function" ? { ...bundle, ...rich.call(value) } : bundle;
}

function display(value, { raw = false } = {}) {
  send(`display ${toJson(raw ? value : bundleOf(value))}`);
}

function isError(value) {
  return util.types.isNativeError(value) || value instanceof Error;
}

function ownFrames(error) {
  const isForeign = (line) =>
    /^\s+at /.test(line) &&
    (line.includes(__dirname) || /\bnode:|\/node_modules\/|\(<anonymous>\)/.test(line));
  const lines = String(error.stack ?? error).split("\n");
  return `${lines.filter((line) => !isForeign(line)).join("\n")}\n`;
}

// The error and all that led to it: "fetch failed" alone says little.
function withCauses(error) {
  const found = [error];
  for (const each of found) {
    if (!isError(each)) continue;
    for (const cause of [each.cause, each.errors].flat())
      if (cause !== undefined && cause !== null && !found.includes(cause) && found.length <= MAX_CAUSES)
        found.push(cause);
  }
  return found;
}

function describe(thrown) {
  if (!isError(thrown)) {
    const message = typeof thrown === "string" ? thrown : util.inspect(thrown);
    return { name: "Error", message, traceback: `Uncaught ${util.inspect(thrown)}\n` };
  }
  const traceback = withCauses(thrown)
    .map((each) => (isError(each) ? ownFrames(each) : `${util.inspect(each)}\n`))
    .join("Caused by: ");
  return { name: String(thrown.name), message: String(thrown.message), traceback };
}

// ---- Cells ----

// Node has no dup2, but a new descriptor takes the lowest free number.
function setInput(file) {
  fs.accessSync(file, fs.constants.R_OK);
  fs.closeSync(0);
  fs.openSync(file, "r");
  let stream;
  const get = () => (stream ??= fs.createReadStream("", { fd: 0, autoClose: false }));
  Object.defineProperty(process, "stdin", { configurable: true, get });
}

function setVariable(name, value) {
  if (value === undefined) delete process.env[name];
  else process.env[name] = value;
}

// Applies what the call gave for this cell alone, and adds the way back to `undo`.
function enter(request, undo) {
  for (const [key, value] of request) {
    if (key === "env") {
      const [name, text] = splitPair(value);
      undo.push(setVariable.bind(null, name, process.env[name]));
      setVariable(name, text);
    } else if (key === "stdin") {
      setInput(value);
      undo.push(() => setInput("/dev/null"));
    } else if (key === "cwd") {
      const origin = process.cwd();
      process.chdir(value);
      const visited = process.cwd();
      undo.push(() => process.cwd() === visited && fs.existsSync(origin) && process.chdir(origin));
    }
  }
}

// Timers, requests, connections and children. A server only waits, and the pipes are mostly ours.
function pendingWork() {
  return process.getActiveResourcesInfo().filter((kind) => !/Server|Pipe|Port/.test(kind)).length;
}

// Much code ends by starting something, and prints from its callback. An interval never ends, and
// so the wait has a bound.
async function linger(earlierWork) {
  if (pendingWork() <= earlierWork) return;
  let isLate = false;
  const bound = setTimeout(() => (isLate = true), LINGER_MS).unref();
  do await new Promise((resolve) => setTimeout(resolve, 2).unref());
  while (!isLate && pendingWork() > earlierWork);
  bound.close();
}

function explainSyntaxError(error, place) {
  if (/has already been declared$/.test(error.message))
    error.message += "; an earlier cell's name needs its old keyword, or else a new session";
  else if (error.stack.includes("cell-")) return;
  error.stack = `${error}\n    at ${place}`;
}

function hidesGlobal(name) {
  try {
    return name in globalThis && (0, eval)(name) !== globalThis[name];
  } catch {
    return true; // Its declaration failed halfway.
  }
}

class Session {
  constructor(running) {
    this.running = running;
    this.debug = new inspector.Session();
    this.debug.connect();
    this.cell = null;
    this.unanswered = new Set();

    // The inspector speaks of values by handle. Calling a method of ours with one gives the value.
    globalThis.__session = this;
    this.debug.post("Runtime.evaluate", { expression: "__session" }, (_, reply) => {
      this.handle = reply.result.objectId;
    });
    delete globalThis.__session;
  }

  valueOf({ objectId, value, unserializableValue }) {
    this.debug.post("Runtime.callFunctionOn", {
      objectId: this.handle,
      functionDeclaration: "function (value) { this.value = value; }",
      arguments: [{ objectId, value, unserializableValue }],
    });
    this.debug.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    return this.value;
  }

  // The inspector holds a cell's promise weakly, and Node 24 dies if that is collected before the
  // answer. It is the first one that the cell makes. An interrupted cell's is kept for good.
  post(options, answer) {
    let promise;
    const stopLooking = v8.promiseHooks.onInit((first) => {
      stopLooking();
      this.unanswered.add((promise = first));
    });
    this.debug.post("Runtime.evaluate", options, (failure, reply) => {
      stopLooking();
      this.unanswered.delete(promise);
      answer(failure, reply);
    });
  }

  // Gives the last expression's value, once it has settled if it is a promise.
  evaluate(source, count) {
    const expression = `${asScript(source)}\n//# sourceURL=cell-${count}`;
    const lines = source.split("\n").length;
    const options = { expression, replMode: true, objectGroup: "cell" };
    return new Promise((resolve, reject) =>
      this.post(options, (failure, reply) => {
        if (failure) return reject(interruption());
        const details = reply.exceptionDetails;
        if (!details) return resolve(this.valueOf(reply.result));
        const thrown = details.exception ? this.valueOf(details.exception) : interruption();
        if (thrown instanceof SyntaxError)
          explainSyntaxError(thrown, `cell-${count}:${Math.min(details.lineNumber + 1, lines)}`);
        return reject(thrown);
      }),
    );
  }

  // Node's fetch is ordinary JavaScript, so after `const URL = "…"` it too sees that string.
  explainHiddenGlobals(thrown) {
    if (!withCauses(thrown).some((each) => isError(each) && /undici/.test(each.stack))) return "";
    let declared = [];
    this.debug.post("Runtime.globalLexicalScopeNames", (_, reply) => (declared = reply.names));
    return declared
      .filter(hidesGlobal)
      .map((name) => `A cell's ${name} hides Node's, which fetch may need. Give yours another name, and put Node's back by declaring ${name} = globalThis.${name} with the same keyword.\n`)
      .join("");
  }

  async run(request) {
    const { file, count } = Object.fromEntries(request);
    const cell = (this.cell = { count: Number(count), undo: [] });
    const earlierWork = pendingWork();
    try {
      forgetModulesIfEdited();
      enter(request, cell.undo);
      const value = await this.evaluate(fs.readFileSync(file, "utf8"), count);
      if (value !== undefined && cell === this.cell) send(`result ${toJson(bundleOf(value))}`);
      // Lets the rejections that nothing handles come out while they are still this cell's.
      await new Promise(setImmediate);
      await linger(earlierWork);
      this.finish(cell, 0);
    } catch (thrown) {
      const exception = describe(thrown);
      exception.traceback += this.explainHiddenGlobals(thrown);
      this.finish(cell, 1, exception);
    }
  }

  finish(cell, status, exception) {
    if (Atomics.compareExchange(this.running, 0, cell.count, 0) !== cell.count) return;
    this.cell = null;
    noteModules();
    cell.undo.reverse().forEach((step) => step());
    send(`${exception ? `exception ${toJson(exception)}\n` : ""}done ${status}`);
  }

  receive(request) {
    const [key, value] = request[0];
    if (key !== "interrupt") return this.run(request);
    // A termination can cost a cell its very start.
    const count = Number(value);
    const cell = this.cell?.count === count ? this.cell : { count, undo: [] };
    return this.finish(cell, 130, describe(interruption()));
  }
}

function interruption() {
  const error = Object.assign(new Error("the cell was interrupted"), { name: "Interrupted" });
  return Object.assign(error, { stack: String(error) });
}

function main() {
  // All that a cell printed must be in the pipes by the time that it is done.
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);

  const running = new Int32Array(new SharedArrayBuffer(4));
  const session = new Session(running);
  const complain = (thrown) => process.stderr.write(describe(thrown).traceback);
  process.on("uncaughtException", complain).on("unhandledRejection", complain);
  process.argv.length = 1;

  const { filename } = standIn();
  const module = { exports: {} };
  importFromHere.meta = { url: require("url").pathToFileURL(filename).href };
  Object.assign(requireFromHere, Module.createRequire(filename), { main: module });
  Object.assign(globalThis, { require: requireFromHere, __import: importFromHere, display });
  Object.assign(globalThis, { module, exports: module.exports });
  Object.assign(globalThis, { __filename: filename, __dirname: process.cwd() });

  const worker = new threads.Worker(__filename, {
    workerData: running,
    stdout: true,
    stderr: true,
    // Node 24 would reserve 512 MiB, all of which counts where an rlimit stands in for a cgroup.
    resourceLimits: { codeRangeSizeMb: 16 },
  });
  worker.on("message", (request) => session.receive(request));
}

if (threads.isMainThread) main();
else watch(threads.workerData);
