// The report of one simulated run, or of several side by side.
import { Chart, type Line } from "./chart";
import { colour, el, section, swatch, table, tiles } from "./dom";
import { count, decimal, percent, shown, size, sizeUnit, span, timeUnit } from "./format";
import { bestMetric, linesOf, metrics, metricsBySource, numberAt, onDevices, pointsOf, privacyTile, type Metric, type Round } from "./metrics";
import { deviceClasses, jobKeys, split, staleness, taskFates, type Details } from "./report_parts";

export interface Run {
  label: string;
  summary: Round;
  details: Details | null;
  rounds: Round[];
}

interface Axis {
  title: string;
  of: (round: Round) => number;
}

const traffic = (round: Round) => (numberAt(round, "bytes_up") ?? 0) + (numberAt(round, "bytes_down") ?? 0);
const virtualTime = (round: Round) => numberAt(round, "virtual_seconds") ?? 0;
const byRound: Axis = { title: "round", of: (round) => numberAt(round, "round") ?? 0 };

function axesOf(runs: Run[]): Axis[] {
  const time = timeUnit(Math.max(...runs.map(({ summary }) => virtualTime(summary))));
  const bytes = sizeUnit(Math.max(...runs.map(({ summary }) => traffic(summary))));
  return [
    byRound,
    { title: `virtual time, ${time.name}`, of: (round) => virtualTime(round) / time.size },
    { title: `traffic, ${bytes.name}`, of: (round) => traffic(round) / bytes.size },
  ];
}

const TRAINING_LOSS: Metric = { key: "train_loss", title: "Training loss", format: decimal, minor: true };

// One run's chart has a line for each source of a metric. Several runs share a chart only where the source is the
// same, since scores on devices and on the evaluation data are of different examples.
function curves(runs: Run[]): HTMLElement {
  const only = runs.length === 1 ? runs[0] : undefined;
  const topK = runs[0]?.details?.top_k;
  const linesFor = (metric: Metric, axis: Axis): Line[] => {
    if (only) return linesOf(only.rounds, axis.of, metric);
    const lines = runs.map(({ label, rounds }, index) => ({ label, colour: index, points: pointsOf(rounds, axis.of, metric.key) }));
    return lines.filter(({ points }) => points.length > 0);
  };
  const all = only ? metrics(topK) : [...metricsBySource(topK), TRAINING_LOSS];
  const charts = [...all.filter(({ minor }) => !minor), ...all.filter(({ minor }) => minor)].flatMap((metric) =>
    (metric.minor ? [byRound] : axesOf(runs)).flatMap((axis) => {
      const lines = linesFor(metric, axis);
      return lines.length > 0 ? [new Chart(`${metric.title} by ${axis.title}`, metric.format, lines).element] : [];
    }),
  );
  return section("Learning", "Drag across a chart to zoom in, and double-click to zoom out.", el("div.grid", ...charts));
}

function headline({ summary, details }: Run): HTMLElement {
  const first = (among: Metric[], most: number) => among.filter(({ key }) => numberAt(summary, key) !== undefined).slice(0, most);
  const central = first(metrics(details?.top_k), 2);
  const shownMetrics = [...central, ...first(metrics(details?.top_k).map(onDevices), central.length > 0 ? 1 : 2)];
  const scores = shownMetrics.map(({ key, title, format }): [string, string, string] => {
    return [title, shown(summary[key], format), key === "accuracy" ? `highest ${shown(summary.best_accuracy, percent)}` : ""];
  });
  const best = bestMetric(summary, details?.top_k);
  if (best) scores.push(["Best round", shown(summary.best_round, count), `${best.title} ${shown(summary.best_value, best.format)}`]);
  return tiles([
    ...scores,
    ["Virtual time", shown(summary.virtual_seconds, span), `simulated in ${shown(summary.seconds, span)}`],
    ["Rounds", shown(summary.rounds, count), `${shown(summary.updates, count)} updates`],
    ["Uploaded", shown(summary.bytes_up, size), `${shown(summary.bytes_down, size)} downloaded`],
    ["Devices", shown(summary.devices, count)],
    ...privacyTile(summary),
  ]);
}

function comparison(runs: Run[]): HTMLElement {
  const isCompared = ({ key }: Metric) => /^(device_)?(accuracy|balanced_accuracy|r2|loss)$/.test(key);
  const columns = metricsBySource().filter((metric) => isCompared(metric) && runs.some(({ summary }) => numberAt(summary, metric.key) !== undefined));
  const row = ({ label, summary }: Run, index: number) => [
    swatch(colour(index), label),
    ...columns.map(({ key, format }) => shown(summary[key], format)),
    shown(summary.rounds, count),
    shown(summary.updates, count),
    shown(summary.virtual_seconds, span),
    shown(summary.bytes_up, size),
    shown(summary.bytes_down, size),
    privacyTile(summary)[0]?.[1] ?? "none",
    outcome(summary),
  ];
  const header = ["Run", ...columns.map(({ title }) => title), "Rounds", "Updates", "Virtual time", "Up", "Down", "Privacy", "Outcome"];
  return el("div.card", table(header, runs.map(row)));
}

function outcome(summary: Round): string {
  if (summary.status !== "finished" || typeof summary.reached_target !== "boolean") return String(summary.status);
  return summary.reached_target ? "reached its target" : "missed its target";
}

function notices(runs: Run[]): HTMLElement[] {
  return runs.flatMap(({ label, summary }) => {
    const all = [summary.error, ...(Array.isArray(summary.warnings) ? (summary.warnings as unknown[]) : [])];
    return all.filter(Boolean).map((notice) => el("p.notice", runs.length > 1 && `${label}: `, String(notice)));
  });
}

// A card for each run that has something to show.
function cards(runs: Run[], content: (run: Run) => HTMLElement | undefined): HTMLElement[] {
  return runs.flatMap((run) => {
    const inner = content(run);
    return inner ? [el("figure.card", runs.length > 1 && el("figcaption", run.label), inner)] : [];
  });
}

function stalenessSection(runs: Run[]): HTMLElement {
  const spreads = cards(runs, ({ details }) => staleness(details));
  if (spreads.length === 0) return section("Staleness", "None: every update started from the latest model.");
  const lines = runs.map(({ label, rounds }, index) => {
    return { label, colour: index, points: pointsOf(rounds, byRound.of, "staleness") };
  });
  const mean = new Chart("Mean staleness by round", decimal, lines).element;
  return section("Staleness", "The rounds that closed while a device trained.", el("div.grid", mean, ...spreads));
}

export function showReport(runs: Run[]): void {
  const only = runs.length === 1 ? runs[0] : undefined;
  const title = only ? only.label : `${runs.length} runs compared`;
  document.title = `${title} · Redpoll`;
  const fates = cards(runs, ({ summary, details }) => el("div", taskFates(summary.tasks), deviceClasses(details)));
  const splits = cards(runs, ({ details }) => split(details));
  const sampled = "Each column is a device's examples, by label. A large fleet is sampled.";
  document.body.append(
    el(
      "main",
      el("header", el("p.brand", "Redpoll simulation"), el("h1", title), only && el("p.note", outcome(only.summary))),
      ...notices(runs),
      only ? headline(only) : comparison(runs),
      curves(runs),
      stalenessSection(runs),
      section("What became of the tasks", "", el("div.grid", ...fates)),
      splits.length > 0 && section("The split", sampled, el("div.grid", ...splits)),
      section(only ? "The job" : "The jobs", "Keys that are not listed had their defaults.", jobKeys(runs)),
    ),
  );
}
