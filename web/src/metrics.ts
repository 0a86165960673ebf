// The metrics that a round may have, and the lines that they make.
import type { Line } from "./chart";
import { colour } from "./dom";
import { decimal, percent, type Format } from "./format";

/** A line of metrics.jsonl, or a round of a served job. */
export type Round = Record<string, unknown>;

export interface Metric {
  key: string;
  title: string;
  format: Format;
  /** Drawn by round alone, and not also by time and traffic. */
  minor?: boolean;
  lowerIsBetter?: boolean;
}

export function metrics(topK: number | "k" = 5): Metric[] {
  return [
    { key: "accuracy", title: "Accuracy", format: percent },
    { key: "auc", title: "AUC", format: decimal },
    { key: "balanced_accuracy", title: "Balanced accuracy", format: percent, minor: true },
    { key: "precision", title: "Precision", format: decimal, minor: true },
    { key: "recall", title: "Recall", format: decimal, minor: true },
    { key: "f1", title: "F1", format: decimal, minor: true },
    { key: "perplexity", title: "Perplexity", format: decimal, lowerIsBetter: true },
    { key: "mean_absolute_error", title: "Mean absolute error", format: decimal, lowerIsBetter: true },
    { key: "r2", title: "R²", format: decimal, minor: true },
    { key: "root_mean_square_error", title: "Root mean square error", format: decimal, minor: true, lowerIsBetter: true },
    { key: "loss", title: "Loss", format: decimal, lowerIsBetter: true },
    { key: "top_k_accuracy", title: `Top-${topK} accuracy`, format: percent },
  ];
}

/** The metric as devices score it on their own data. */
export const onDevices = (metric: Metric): Metric => ({ ...metric, key: `device_${metric.key}`, title: `${metric.title} on devices` });

/** Each metric on the evaluation data, and then each on devices. */
export function metricsBySource(topK?: number | "k"): Metric[] {
  return [...metrics(topK), ...metrics(topK).map(onDevices)];
}

/** `key` may lead into a spread, as "device_accuracy_spread.p10" does. The name of a user's metric may have dots too. */
export function numberAt(record: Round, key: string): number | undefined {
  const found = record[key] ?? key.split(".").reduce<unknown>((inner, part) => (inner as Round | undefined)?.[part], record);
  return typeof found === "number" ? found : undefined;
}

export function pointsOf(rounds: Round[], x: (round: Round) => number, key: string): Line["points"] {
  return rounds.flatMap((round) => {
    const value = numberAt(round, key);
    return value === undefined ? [] : [[x(round), value] as [number, number]];
  });
}

/** The ends of the interval that a private job's noise leaves around a score. */
function intervalAt(record: Round, key: string): [low: number, high: number] | undefined {
  const [low, high] = [numberAt(record, `${key}_interval.low`), numberAt(record, `${key}_interval.high`)];
  return low === undefined || high === undefined ? undefined : [low, high];
}

/** Such as "71.2% to 74.9%"; empty for a score without noise. */
export const intervalText = (record: Round, key: string, format: Format): string => intervalAt(record, key)?.map(format).join(" to ") ?? "";

export function barsOf(rounds: Round[], x: (round: Round) => number, key: string): NonNullable<Line["bars"]> {
  return rounds.flatMap((round) => {
    const interval = intervalAt(round, key);
    return interval ? [[x(round), ...interval] as [number, number, number]] : [];
  });
}

export const ERROR_BARS = "Error bars are the 95% intervals that the noise leaves. A score on devices is of the rounds since the one before.";

/** All that one run has of a metric: on the evaluation data, on devices, and in training. */
export function linesOf(rounds: Round[], x: (round: Round) => number, metric: Metric): Line[] {
  const line = (label: string, index: number, key: string, faint = false): Line => {
    return { label, colour: colour(index), faint, points: pointsOf(rounds, x, key), bars: barsOf(rounds, x, key) };
  };
  return [
    line("evaluation", 0, metric.key),
    line("on devices", 1, `device_${metric.key}`),
    line("10th percentile", 1, `device_${metric.key}_spread.p10`, true),
    line("90th", 1, `device_${metric.key}_spread.p90`, true),
    line("training", 2, `train_${metric.key}`),
  ].filter(({ points }) => points.length > 0);
}

// To three digits, and at least two decimals.
function roundedUp(value: number): number {
  const scale = 10 ** Math.max(2, value > 0 ? 2 - Math.floor(Math.log10(value)) : 0);
  return Math.ceil(scale * value) / scale;
}

const MECHANISMS: Record<string, string | undefined> = { blt: "BLT", tree: "tree aggregation" };

/** How the job's noise is made; empty if it has none, or only one round. */
export function mechanismOf(summary: Round): string {
  const privacy = (summary.privacy ?? {}) as Round;
  if ("statistics" in summary) return "";
  if (privacy.sampling === "poisson") return "Poisson sampling";
  if (numberAt(summary, "privacy.blt.decays.length") === 0) return "independent noise";
  // Earlier releases name no mechanism, and had only the tree.
  return MECHANISMS[String(privacy.mechanism ?? (typeof privacy.tree_height === "number" ? "tree" : ""))] ?? "";
}

/** One tile if the job has a privacy spend, and else none. */
export function privacyTile(summary: Round): [label: string, value: string, note: string][] {
  const [epsilon, budget] = [numberAt(summary, "privacy.epsilon"), numberAt(summary, "privacy.budget")];
  if (epsilon === undefined) return [];
  // Rounded up, so that it never claims too much, but not past a budget that it has kept.
  const spent = `ε ${Math.min(roundedUp(epsilon), budget !== undefined && epsilon <= budget ? budget : Infinity)}`;
  const mechanism = mechanismOf(summary) && `, with ${mechanismOf(summary)}`;
  if ((summary.privacy as Round).noise === "seeded") return [["Privacy", "none", `seeded noise; it would be ${spent}${mechanism}`]];
  const delta = `δ ${numberAt(summary, "privacy.delta")?.toExponential()}${mechanism}`;
  return [["Privacy spent", spent, budget === undefined ? `at ${delta}` : `of ${budget}, at ${delta}`]];
}
