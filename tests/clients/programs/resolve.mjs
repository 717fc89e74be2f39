// Makes these programs' imports resolve in the tree that CLIENT_PACKAGES names.
import { registerHooks } from "node:module";
import { pathToFileURL } from "node:url";

const here = new URL(".", import.meta.url).href;
const packages = pathToFileURL(`${process.env.CLIENT_PACKAGES}/`).href;

registerHooks({
  resolve(specifier, context, next) {
    const isOurs = context.parentURL?.startsWith(here) && !specifier.startsWith(".");
    return next(specifier, isOurs ? { ...context, parentURL: packages } : context);
  },
});
