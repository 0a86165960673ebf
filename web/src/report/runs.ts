// The runs of a report, in their groups of seeds, and the metrics that they have.
import { colour, el } from "../dom";
import { decimal } from "../format";
import { metrics, metricsBySource, numberAt, type Metric, type Round } from "../metrics";
import type { Details } from "./parts";

export interface Run {
  label: string;
  summary: Round;
  details: Details | null;
  rounds: Round[];
  /** Whether it was so long that some scored rounds were left out. */
  lacks_scores: boolean;
}

/** Runs that differ only in their seed. */
export interface Group {
  label: string;
  baseline: "" | "central" | "alone";
  runs: Run[];
}

/** What src/host/simulator/output/report.cpp puts into the page. */
export interface PageData {
  groups: Group[];
  target: { metric: string; value: number } | null;
}

export const runsOf = (groups: Group[]): Run[] => groups.flatMap(({ runs }) => runs);
export const roundOf = (round: Round): number => numberAt(round, "round") ?? 0;
export const virtualTime = (round: Round): number => numberAt(round, "virtual_seconds") ?? 0;
export const traffic = (round: Round): number => (numberAt(round, "bytes_up") ?? 0) + (numberAt(round, "bytes_down") ?? 0);
export const finalScore = (run: Run, key: string): number | undefined => numberAt(run.rounds.at(-1) ?? {}, key);

/** The keys of [evaluation] that the run's job gave. */
export const evaluationOf = (run: Run): Round => (run.details?.job?.evaluation ?? {}) as Round;

function ownMetrics(runs: Run[]): Metric[] {
  const names = (key: string) => new Set(runs.flatMap((run) => [evaluationOf(run)[key] ?? []].flat().map(String)));
  const lower = names("lower_is_better");
  return [...names("metrics")].map((key) => ({ key, title: key, format: decimal, lowerIsBetter: lower.has(key) }));
}

function topKOf(runs: Run[]): number | "k" | undefined {
  const all = new Set(runs.map(({ details }) => details?.top_k));
  return all.size > 1 ? "k" : [...all][0];
}

/** The built-in metrics and then the user's, each once for all its sources. */
export const metricsOf = (runs: Run[]): Metric[] => [...metrics(topKOf(runs)), ...ownMetrics(runs)];

/** Each metric that some run has, source by source. */
export function scoredMetrics(runs: Run[]): Metric[] {
  const training = { key: "train_loss", title: "Training loss", format: decimal, minor: true, lowerIsBetter: true };
  const all = [...metricsBySource(topKOf(runs)), ...ownMetrics(runs), training];
  const isScored = (key: string) => runs.some(({ rounds }) => rounds.some((round) => numberAt(round, key) !== undefined));
  return all.filter(({ key }) => isScored(key));
}

/** A baseline is dashed, in the colour of the federated group with the same keys. A lone one is grey. */
export function penOf(group: Group, groups: Group[]): { colour: string; dash?: number[] } {
  if (group.baseline === "") return { colour: colour(groups.indexOf(group)) };
  const [grey, dash] = group.baseline === "central" ? ["var(--ink)", [8, 5]] : ["var(--quiet)", [3, 4]];
  if (groups.filter(({ baseline }) => baseline === group.baseline).length === 1) return { colour: grey, dash };
  const keys = group.label.slice(group.label.indexOf(", ") + 2);
  const twin = groups.find(({ label }) => label === keys);
  return { colour: colour(groups.indexOf(twin ?? group)), dash };
}

/** The group's label, after a sample of its line. */
export function nameOf(group: Group, groups: Group[]): HTMLElement {
  const sample = el("span.pen");
  sample.style.borderTopColor = penOf(group, groups).colour;
  sample.style.borderTopStyle = { "": "solid", central: "dashed", alone: "dotted" }[group.baseline];
  return el("span.name", sample, el("span", group.label));
}
