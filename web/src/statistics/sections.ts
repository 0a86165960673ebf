// What the report and the dashboard show of a statistics job.
import { el, section, select, table, type Child } from "../dom";
import { count, percent } from "../format";
import type { Round } from "../metrics";
import { figureOf, titleOf } from "./figures";
import { deviationFormat, estimateCell, intervalOf, share, valueFormat, whole, type Column, type Statistics } from "./result";

const MAX_ROWS = 30;
const MAX_FIGURES = 12;

export const isStatisticsJob = (summary: Round): boolean => "statistics" in summary;
/** Undefined for a training job, and until the round has closed. */
export const statisticsOf = (summary: Round): Statistics | undefined => (summary.statistics ?? undefined) as Statistics | undefined;

export function statisticsTiles({ count: total, devices, weight_cap: cap }: Statistics): [label: string, value: string, note: string][] {
  const limit = cap === null ? "" : cap === 1 ? "each device counts once" : `at most ${count(cap)} of each device`;
  return [
    ["Devices in the sum", count(devices), ""],
    [cap === 1 ? "Devices with data" : "Examples", whole(total.value), [intervalOf(total, whole), limit].filter(Boolean).join("; ")],
  ];
}

function rowOf(column: Column): Child[] {
  const counts = [titleOf(column), estimateCell(column.count, whole), estimateCell(column.missing, share)];
  if (column.kind === "category") return [...counts, "–", "–", "–", "–"];
  return [
    ...counts,
    estimateCell(column.mean, valueFormat(column)),
    estimateCell(column.deviation, deviationFormat(column)),
    estimateCell(column.below, share),
    estimateCell(column.above, share),
  ];
}

function columnTable(columns: Column[]): HTMLElement {
  const header = ["Column", "Count", "Missing", "Mean", "Deviation", "Below bounds", "Above bounds"];
  const rest = columns.slice(MAX_ROWS);
  const more = rest.length > 0 && el("details", el("summary", `${count(rest.length)} more columns`), table(header, rest.map(rowOf)));
  return el("div.card.wide", table(header, columns.slice(0, MAX_ROWS).map(rowOf)), more);
}

// An image has a column for each pixel, so they are drawn a few at a time.
function figures(columns: Column[]): Child[] {
  const grid = el("div.grid.figures");
  const pages = Array.from({ length: Math.ceil(columns.length / MAX_FIGURES) }, (_, page) => columns.slice(page * MAX_FIGURES, (page + 1) * MAX_FIGURES));
  const show = (page: number) => grid.replaceChildren(...(pages[page] ?? []).map(figureOf));
  show(0);
  const names = pages.map((page) => `${page[0]?.name} to ${page.at(-1)?.name}`);
  return [pages.length > 1 && el("div.controls", "Of the columns", select("Columns", names, 0, show)), grid];
}

/** `whose` names the run, among several. */
export function statisticsSections(statistics: Statistics, whose = ""): HTMLElement[] {
  const { confidence, privacy } = statistics;
  const columns = [...statistics.columns].sort((a, b) => Number(b.is_label) - Number(a.is_label));
  const of = whose && ` of ${whose}`;
  const noise = privacy ? `Under each number is the ${percent(confidence)} interval that the noise leaves. ` : "";
  return [
    section(`Statistics${of}`, `${noise}Values outside a column's bounds count as at the bound.`, columnTable(columns)),
    section(`Distributions${of}`, privacy ? `Error bars are ${percent(confidence)} intervals.` : "", ...figures(columns)),
  ];
}
