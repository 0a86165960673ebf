// The charts of a report.
import { Chart, type Line } from "../chart";
import { el, section } from "../dom";
import { sizeUnit, timeUnit } from "../format";
import { ERROR_BARS, linesOf, type Metric, type Round } from "../metrics";
import { finalScore, metricsOf, nameOf, penOf, roundOf, runsOf, scoredMetrics, traffic, virtualTime, type Group } from "./runs";
import { mean, meanCurve } from "./seeds";

interface Axis {
  title: string;
  of: (round: Round) => number;
  /** Where the longest federated run ends. */
  end: number;
}

const byRound: Axis = { title: "round", of: roundOf, end: 0 };

function axesOf(groups: Group[]): Axis[] {
  const federated = runsOf(groups.filter(({ baseline }) => baseline === ""));
  if (federated.length === 0) return [byRound];
  const most = (of: Axis["of"]) => Math.max(...federated.map(({ summary }) => of(summary)));
  const [time, bytes] = [timeUnit(most(virtualTime)), sizeUnit(most(traffic))];
  return [
    byRound,
    { title: `virtual time, ${time.name}`, of: (round) => virtualTime(round) / time.size, end: most(virtualTime) / time.size },
    { title: `traffic, ${bytes.name}`, of: (round) => traffic(round) / bytes.size, end: most(traffic) / bytes.size },
  ];
}

/** A line for each group that has the metric. A baseline has no fleet's time or traffic, so there it is a level: its final score. */
export function groupLines(groups: Group[], key: string, axis = byRound): Line[] {
  return groups.flatMap((group) => {
    const line = { label: group.label, ...penOf(group, groups), ...meanCurve(group.runs, axis.of, key) };
    const last = line.points.at(-1);
    if (!last) return [];
    if (group.baseline === "" || axis === byRound) return [line];
    const finals = group.runs.flatMap((run) => finalScore(run, key) ?? []);
    const level = finals.length > 0 ? mean(finals) : last[1];
    return [{ ...line, points: [[0, level], [axis.end, level]], band: [], tails: [] }];
  });
}

// One key for all charts. Its buttons hide and show the groups' lines.
function sharedKey(groups: Group[], charts: Chart[]): HTMLElement {
  const hidden = new Set<string>();
  const toggle = (group: Group) => {
    const button = el("button", nameOf(group, groups));
    button.ariaPressed = "true";
    button.addEventListener("click", () => {
      if (!hidden.delete(group.label)) hidden.add(group.label);
      button.ariaPressed = String(!hidden.has(group.label));
      for (const chart of charts) chart.hide(hidden);
    });
    return button;
  };
  return el("div.shared-key", ...groups.map(toggle));
}

function noteOn(groups: Group[]): string {
  const sentences = [
    groups.some(({ runs }) => runs.length > 1) && "A line is the mean over seeds, in a band from the lowest to the highest.",
    groups.some(({ runs }) => new Set(runs.map(({ summary }) => summary.rounds)).size > 1) && "Seeds that outlast others go on as thin lines.",
    groups.some(({ baseline }) => baseline) && "Baselines are dashed; by time and traffic they show their final score.",
    groups.some(({ runs }) => runs.length === 1 && runs[0]?.rounds.some((round) => round.device_loss_interval)) && ERROR_BARS,
    groups.length > 1 && "Click a name to hide its line.",
    "Drag across a chart to zoom in, and double-click to zoom out.",
  ];
  return sentences.filter(Boolean).join(" ");
}

/**
 * One run's chart has a line for each source of a metric. Several runs share a chart only where the source is the same, since
 * scores on devices and on the evaluation data are of different examples.
 */
export function curvesSection(groups: Group[]): HTMLElement {
  const runs = runsOf(groups);
  const only = runs.length === 1 ? runs[0] : undefined;
  const all = only ? metricsOf(runs) : scoredMetrics(runs);
  const axes = axesOf(groups);
  const chartsOf = (metric: Metric) =>
    (metric.minor ? [byRound] : axes).flatMap((axis) => {
      const lines = only ? linesOf(only.rounds, axis.of, metric) : groupLines(groups, metric.key, axis);
      const title = `${metric.title} by ${axis.title}`;
      return lines.length > 0 ? [new Chart(title, metric.format, lines, axis === byRound, !only && metric.lowerIsBetter)] : [];
    });
  const charts = [...all.filter(({ minor }) => !minor), ...all.filter(({ minor }) => minor)].flatMap(chartsOf);
  const grid = el(only ? "div.grid" : "div.grid.keyed", ...charts.map(({ element }) => element));
  return section("Learning", noteOn(groups), !only && sharedKey(groups, charts), grid);
}
