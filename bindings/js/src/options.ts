// An app's options, as the fields of bindings/bridge/options.h. Plain JavaScript can give any name and any value,
// so all of them are passed on, for the module to refuse what it does not know.
import { RedpollError } from "./errors.js";
import type { Settings } from "./fields.js";

const tagOf = (value: unknown) => Object.prototype.toString.call(value);

// Unlike `JSON.stringify` it drops and changes nothing: NaN, a function or a Map gives text that is no JSON.
function toJson(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value);
  if (value === null || ["number", "bigint", "boolean"].includes(typeof value)) return String(value);
  if (tagOf(value) !== "[object Object]") return tagOf(value);
  const entries = Object.entries(value as object).filter(([, item]) => item !== undefined);
  return `{${entries.map(([key, item]) => `${JSON.stringify(key)}:${toJson(item)}`).join(",")}}`;
}

// With those that it inherits, such as a class's getters, but without those that every object has.
function namesIn(options: object): string[] {
  const parent = Object.getPrototypeOf(options) as object | null;
  const inherited = parent && !Object.hasOwn(parent, "isPrototypeOf") ? namesIn(parent) : [];
  return [...Object.getOwnPropertyNames(options), ...inherited.filter((name) => name !== "constructor")];
}

/** `own` has the `typeof` of each option that stays on the page. */
export function packOptions(options: object, own: Record<string, "string" | "boolean" | "function"> = {}): Settings {
  if (tagOf(options) !== "[object Object]") throw new RedpollError("invalid", `the options must be an object, but are ${toJson(options)}`);
  const settings: Settings = Object.fromEntries(Object.keys(own).map((name) => [`own.${name}`, ""]));
  for (const name of namesIn(options)) {
    const value = (options as Record<string, unknown>)[name];
    if (!Object.hasOwn(own, name)) settings[`option.${name}`] = value === undefined ? "" : toJson(value);
    else if (value !== undefined && typeof value !== own[name]) throw new RedpollError("invalid", `${name} must be a ${own[name]}, but is ${toJson(value)}`);
  }
  return settings;
}
