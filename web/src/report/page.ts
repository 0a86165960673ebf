// The report of one simulated run, or of several side by side.
import { Chart } from "../chart";
import { el, section, select, tiles, type Child } from "../dom";
import { count, decimal, percent, shown, size, span } from "../format";
import { intervalText, metrics, numberAt, onDevices, privacyTile, type Metric } from "../metrics";
import { isStatisticsJob, statisticsOf, statisticsSections, statisticsTiles } from "../statistics/sections";
import { curvesSection, groupLines } from "./curves";
import { deviceClasses, split, staleness, taskFates } from "./parts";
import { runsOf, scoredMetrics, type Group, type PageData, type Run } from "./runs";
import { costsSection, keysSection, outcome, scoresSection } from "./tables";
import { targetSection } from "./target";

function headline(run: Run): HTMLElement {
  const { summary, details } = run;
  const first = (among: Metric[], most: number) => among.filter(({ key }) => numberAt(summary, key) !== undefined).slice(0, most);
  const central = first(metrics(details?.top_k), 2);
  const shownMetrics = [...central, ...first(metrics(details?.top_k).map(onDevices), central.length > 0 ? 1 : 2)];
  const scores = shownMetrics.map(({ key, title, format }): [string, string, string] => {
    return [title, shown(summary[key], format), key === "accuracy" ? `highest ${shown(summary.best_accuracy, percent)}` : intervalText(summary, key, format)];
  });
  const best = scoredMetrics([run]).find(({ key }) => key === summary.best_metric);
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

const MAX_NOTICES = 3;

// Each text once. Many are folded away, so that the results stay on the first screen.
function notices(runs: Run[]): HTMLElement[] {
  const sources = new Map<string, string[]>();
  for (const { label, summary } of runs) {
    for (const notice of [summary.error, summary.warnings].flat().filter(Boolean).map(String)) {
      sources.set(notice, [...(sources.get(notice) ?? []), label]);
    }
  }
  const whose = (labels: string[]) => (labels.length === runs.length ? "All runs" : labels.join(", "));
  const all = [...sources].map(([notice, labels]) => el("p.notice", runs.length > 1 && `${whose(labels)}: `, notice));
  if (all.length <= MAX_NOTICES || runs.length === 1) return all;
  const unfinished = runs.filter(({ summary }) => summary.error).length;
  const title = `${all.length} warnings${unfinished > 0 ? `; ${unfinished} of the runs did not finish` : ""}`;
  return [el("details.notice", el("summary", title), ...all)];
}

function stalenessSection(groups: Group[]): HTMLElement | undefined {
  if (!runsOf(groups).some(({ details }) => staleness(details))) return undefined;
  const chart = new Chart("Mean staleness by round", decimal, groupLines(groups, "staleness"));
  return section("Staleness", "The rounds that closed while a device trained.", chart.element);
}

function fleetCards({ summary, details }: Run): HTMLElement[] {
  const card = (title: string, ...content: (HTMLElement | undefined)[]) =>
    content[0] ? [el("figure.card", el("figcaption", title), ...content)] : [];
  const devices = split(details);
  return [
    ...card("What became of the tasks", taskFates(summary.tasks), deviceClasses(details)),
    ...card("Updates by their staleness", staleness(details)),
    ...card("The split", devices, el("p.note", "Each column is a device's examples, by label. A large fleet is sampled.")),
  ];
}

// Of one run at a time.
function fleetSection(runs: Run[]): HTMLElement {
  const grid = el("div.grid");
  const show = (index: number) => grid.replaceChildren(...runs.slice(index, index + 1).flatMap(fleetCards));
  show(0);
  const choice = runs.length > 1 && el("div.controls", "Of the run", select("Run", runs.map(({ label }) => label), 0, show));
  return section("The fleet", "", choice, grid);
}

function statisticsParts(runs: Run[], isAlone: boolean): Child[] {
  return runs.flatMap(({ label, summary }) => {
    const statistics = statisticsOf(summary);
    if (!statistics) return [];
    const [first, ...others] = statisticsSections(statistics, isAlone ? "" : label);
    const totals = tiles([...statisticsTiles(statistics), ...privacyTile(summary)]);
    if (isAlone) return [totals, first, ...others];
    first?.lastElementChild?.before(totals);
    return [first, ...others];
  });
}

function trainingParts(data: PageData, only?: Run): Child[] {
  const { groups } = data;
  if (groups.length === 0) return [];
  return only
    ? [headline(only), curvesSection(groups), scoresSection(groups), targetSection(data), stalenessSection(groups)]
    : [scoresSection(groups), targetSection(data), curvesSection(groups), costsSection(groups), stalenessSection(groups)];
}

export function showReport(data: PageData): void {
  const { groups } = data;
  const runs = runsOf(groups);
  const only = runs.length === 1 ? runs[0] : undefined;
  const title = only ? only.label : `${runs.length} runs compared`;
  const trained = groups.filter((group) => !group.runs.some(({ summary }) => isStatisticsJob(summary)));
  const grouping = trained.length < runsOf(trained).length ? "Runs that differ only in their seed are shown as one." : "";
  document.title = `${title} · Redpoll`;
  document.body.append(
    el(
      "main",
      el("header", el("p.brand", "Redpoll simulation"), el("h1", title), el("p.note", only ? outcome(only.summary) : grouping)),
      ...notices(runs),
      ...trainingParts({ ...data, groups: trained }, only),
      ...statisticsParts(runs, only !== undefined),
      fleetSection(runs),
      keysSection(groups),
    ),
  );
}
