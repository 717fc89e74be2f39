// Loaded before a Node program. It lets the program use `import`, `require` or both, and resolves
// their names from the working directory, although the program's file lives elsewhere.
"use strict";

const fs = require("fs");
const Module = require("module");
const path = require("path");
const { pathToFileURL } = require("url");
const vm = require("vm");

const standIn = path.join(process.cwd(), "main.js");
const requireFromHere = Module.createRequire(standIn);

// Node would otherwise drop what a full pipe has not yet taken when process.exit is called.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);

const resolveFilename = Module._resolveFilename;
Module._resolveFilename = function (request, parent, ...rest) {
  if (parent?.path === __dirname && parent !== module) return requireFromHere.resolve(request);
  return resolveFilename.call(this, request, parent, ...rest);
};

function isModule(source) {
  if (!/\b(import|export|await)\b/.test(source)) return false;
  try {
    vm.compileFunction(source.replace(/^#!/, "//"), ["exports", "require", "module"]);
    return false;
  } catch {
    return true;
  }
}

function importsMoreThanBuiltins(source) {
  const imports = source.matchAll(/\b(?:from|import)\s*\(?\s*["'`]([^"'`\n]*)|\bimport\s*\(/g);
  return [...imports].some(([, name]) => !Module.isBuiltin?.(name ?? ""));
}

function resolveImportsFromHere() {
  const hook = `(specifier, context, next) =>
    next(specifier, context.parentURL?.startsWith(${JSON.stringify(pathToFileURL(__dirname).href)})
      ? { ...context, parentURL: ${JSON.stringify(pathToFileURL(standIn).href)} }
      : context)`;

  // The older of the two starts a thread, and so is worth avoiding.
  if (Module.registerHooks) Module.registerHooks({ resolve: vm.runInThisContext(hook) });
  else Module.register?.(`data:text/javascript,export const resolve=${encodeURIComponent(hook)}`);
}

// Node goes by the extension. Gives the name of the same file as a module.
function asModule(file) {
  const renamed = file.replace(/\.cjs$/, ".mjs");
  try {
    fs.linkSync(file, renamed);
  } catch (error) {
    if (error.code !== "EEXIST") throw error;
  }
  return renamed;
}

// Workers and forked children come through here too, when they start the program's file again.
const runMain = Module.runMain;
Module.runMain = (file = process.argv[1]) => {
  if (path.dirname(file) !== __dirname) return runMain(file);

  const source = fs.readFileSync(file, "utf8");
  if (importsMoreThanBuiltins(source)) resolveImportsFromHere();
  if (!isModule(source)) return runMain(file);

  process.argv[1] = asModule(file);
  Object.assign(globalThis, { require: requireFromHere, __dirname, __filename: process.argv[1] });
  globalThis.module = { exports: (globalThis.exports = {}) };
  requireFromHere.main = globalThis.module;
  return runMain(process.argv[1]);
};
