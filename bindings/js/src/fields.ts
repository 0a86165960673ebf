// Names and values, as bindings/bridge/fields.h reads and writes them.
import { RedpollError } from "./errors.js";

export type Fields = Record<string, string | undefined>;
export type Settings = Record<string, string | number | undefined>;

export interface Reply {
  fields: Fields;
  bytes: Uint8Array<ArrayBuffer>;
}

export function pack(settings: Settings): Uint8Array {
  const entries = Object.entries(settings).filter(([, value]) => value !== undefined);
  for (const [name, value] of entries) {
    if (`${name}${value}`.includes("\0")) throw new RedpollError("invalid", `${name} holds a zero character`);
  }
  return new TextEncoder().encode(entries.map(([name, value]) => `${name}\0${value}\0`).join(""));
}

export function unpack(packed: Uint8Array): Fields {
  const parts = new TextDecoder().decode(packed).split("\0");
  return Object.fromEntries(parts.flatMap((name, index) => (index % 2 || !name ? [] : [[name, parts[index + 1]]])));
}
