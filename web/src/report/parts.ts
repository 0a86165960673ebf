// The parts of a report that come from details.json, and the tasks' fates.
import { columns, shares, type Part } from "../bars";
import { colour, el, swatch, table } from "../dom";
import { percent } from "../format";

export interface Details {
  job?: Record<string, unknown>;
  /** The value of every key, given or not. */
  settings?: Record<string, unknown>;
  top_k?: number;
  split?: { id: string; examples: number; labels: [name: string, examples: number][] }[];
  staleness?: [rounds: number, updates: number][];
  device_classes?: { name: string; share: number; updates: number }[];
}

const FATES: [keys: string[], label: string, fill: string][] = [
  [["accepted"], "accepted", colour(2)],
  [["surplus"], "not needed", colour(0)],
  [["stale"], "too stale", colour(4)],
  [["expired"], "dropped out or too slow", colour(1)],
  [["returned"], "interrupted", colour(5)],
  [["declined"], "declined", colour(7)],
  [["misshapen", "not_finite", "out_of_range", "outlier"], "refused", colour(3)],
  [["open"], "still open", "var(--quiet)"],
];
const MAX_LABELS = 10;
const MAX_COLUMNS = 50;

export function taskFates(tasks: unknown): HTMLElement {
  const counts = (tasks ?? {}) as Record<string, number>;
  const sum = (keys: string[]) => keys.reduce((total, key) => total + (counts[key] ?? 0), 0);
  return shares(FATES.map(([keys, label, fill]) => ({ label, fill, amount: sum(keys) })));
}

export function deviceClasses(details: Details | null): HTMLElement | undefined {
  const classes = details?.device_classes ?? [];
  if (classes.length < 2) return undefined;
  const all = Math.max(1, classes.reduce((total, { updates }) => total + updates, 0));
  const rounded = (share: number) => percent(Math.round(1000 * share) / 1000);
  const rows = classes.map(({ name, share, updates }) => [name, rounded(share), rounded(updates / all)]);
  return table(["Class of device", "Of the fleet", "Of the updates"], rows);
}

export function staleness(details: Details | null): HTMLElement | undefined {
  const counts = details?.staleness ?? [];
  const most = counts.at(-1)?.[0] ?? 0;
  if (most === 0) return undefined;
  const width = Math.ceil((most + 1) / MAX_COLUMNS);
  const stacks = Array.from({ length: Math.floor(most / width) + 1 }, (_, index) => {
    const inside = counts.filter(([rounds]) => Math.floor(rounds / width) === index);
    const amount = inside.reduce((total, [, updates]) => total + updates, 0);
    return { name: `from ${index * width} rounds`, parts: [{ label: "updates", amount, fill: colour(0) }] };
  });
  return columns(stacks, "0", `${most} rounds`);
}

export function split(details: Details | null): HTMLElement | undefined {
  const devices = details?.split ?? [];
  if (devices.length === 0) return undefined;
  const totals = new Map<string, number>();
  for (const [name, examples] of devices.flatMap(({ labels }) => labels)) {
    totals.set(name, (totals.get(name) ?? 0) + examples);
  }
  const commonest = [...totals].sort((a, b) => b[1] - a[1]).slice(0, MAX_LABELS);
  const named = commonest.map(([name]) => name).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const rest = named.length > 0 ? "other" : "examples";
  const partsOf = ({ examples, labels }: (typeof devices)[number]): Part[] => {
    const own = new Map(labels);
    const parts = named.map((label, index) => ({ label, amount: own.get(label) ?? 0, fill: colour(index) }));
    const amount = parts.reduce((left, part) => left - part.amount, examples);
    return [...parts, { label: rest, amount, fill: "var(--quiet)" }].filter((part) => part.amount > 0);
  };
  const stacks = devices.map((device) => ({ name: device.id, parts: partsOf(device) }));
  const keys = named.map((name, index) => swatch(colour(index), name));
  if (totals.size > named.length) keys.push(swatch("var(--quiet)", rest));
  return el("div", columns(stacks, devices[0]?.id ?? "", devices.at(-1)?.id ?? ""), el("div.keys", ...keys));
}

/** By names such as "local.epochs". */
export function givenKeys(details: Details | null): Set<string> {
  const isTable = (value: unknown): value is object => typeof value === "object" && value !== null && !Array.isArray(value);
  const names = ([name, value]: [string, unknown]) => [name, ...(isTable(value) ? Object.keys(value).map((key) => `${name}.${key}`) : [])];
  return new Set(Object.entries(details?.job ?? {}).flatMap(names));
}
