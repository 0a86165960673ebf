// The parts of a report that come from details.json, and the tasks' fates.
import { columns, shares, type Part } from "./bars";
import { colour, el, swatch, table } from "./dom";
import { percent } from "./format";

export interface Details {
  job?: Record<string, unknown>;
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
  return el("div", el("p.note", "Updates by their staleness"), columns(stacks, "0", `${most} rounds`));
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

function flattened(job: Record<string, unknown>): Map<string, string> {
  const written = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value, null, 1));
  const entries = Object.entries(job).flatMap(([name, value]): [string, string][] => {
    if (typeof value !== "object" || value === null || Array.isArray(value)) return [[name, written(value)]];
    return Object.entries(value).map(([key, inner]) => [`${name}.${key}`, written(inner)]);
  });
  return new Map(entries);
}

/** With the keys in which runs differ first. */
export function jobKeys(runs: { label: string; details: Details | null }[]): HTMLElement {
  const jobs = runs.map(({ details }) => flattened(details?.job ?? {}));
  const keys = [...new Set(jobs.flatMap((job) => [...job.keys()]))];
  const differs = (key: string) => new Set(jobs.map((job) => job.get(key))).size > 1;
  const row = (key: string) => [el(differs(key) ? "strong" : "span", key), ...jobs.map((job) => job.get(key) ?? "–")];
  const rows = [...keys.filter(differs), ...keys.filter((key) => !differs(key))].map(row);
  return el("div.card.text", table(["Key", ...(runs.length > 1 ? runs.map(({ label }) => label) : ["Value"])], rows));
}
