// Names and values, as bindings/bridge/fields.h reads and writes them.
import { RedpollError } from "./errors.js";

export type Fields = Record<string, string | undefined>;
export type Settings = Record<string, string | number | bigint | undefined>;

export const bitsOf = (value: number) => new BigInt64Array(Float64Array.of(value).buffer)[0];
export const fromBits = (bits = "0") => new Float64Array(BigInt64Array.of(BigInt(bits)).buffer)[0] ?? 0;

export function pack(settings: Settings): Uint8Array {
  const entries = Object.entries(settings).filter(([, value]) => value !== undefined);
  for (const [name, value] of entries) {
    if (`${name}${value}`.includes("\0")) throw new RedpollError("invalid", `${name} holds a zero character`);
    if (typeof value === "number" && !Number.isSafeInteger(value)) {
      throw new RedpollError("invalid", `${name} must be a whole number, but is ${value}`);
    }
  }
  return new TextEncoder().encode(entries.map(([name, value]) => `${name}\0${value}\0`).join(""));
}

export function unpack(packed: Uint8Array): Fields {
  const parts = new TextDecoder().decode(packed).split("\0");
  return Object.fromEntries(parts.flatMap((name, place) => (place % 2 || !name ? [] : [[name, parts[place + 1]]])));
}

export function prefixed(prefix: string, entries: Iterable<[string, string]>): Settings {
  return Object.fromEntries([...entries].map(([name, value]) => [prefix + name, value]));
}
