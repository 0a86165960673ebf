// Means and spreads over the seeds of a group.
import type { Line } from "../chart";
import { el, type Child } from "../dom";
import { decimal, percent, type Format } from "../format";
import { barsOf, numberAt, type Round } from "../metrics";
import { roundOf, type Run } from "./runs";

export const mean = (values: number[]): number => values.reduce((sum, value) => sum + value, 0) / values.length;

/** The standard deviation of a sample. */
function deviation(values: number[]): number {
  if (new Set(values).size < 2) return 0;
  const middle = mean(values);
  return Math.sqrt(values.reduce((sum, value) => sum + (value - middle) ** 2, 0) / (values.length - 1));
}

/** A column of a table: for each row, a number from each seed, or undefined from one that has none. */
export type Column = (number | undefined)[][];

const known = (values: Column[number]) => values.filter((value) => value !== undefined);

/** The mean, and the deviation unless all seeds agree. */
export function cell(seeds: Column[number], format: Format, isBest = false): Child {
  const values = known(seeds);
  if (values.length === 0) return "–";
  // Two digits of a score's spread are enough. Times and sizes are rounded in their units.
  const spread = Number(deviation(values).toPrecision(format === percent || format === decimal ? 2 : 6));
  const element = el(
    "span.score",
    el(isBest ? "strong" : "span", format(mean(values))),
    spread > 0 && el("span.spread", ` ± ${format(spread)}`),
    values.length < seeds.length && el("span.spread.partial", ` ${values.length} of ${seeds.length} seeds`),
  );
  if (seeds.length > 1) element.title = seeds.map((value) => (value === undefined ? "none" : format(value))).join(", ");
  return element;
}

/** With the best mean in bold, among the rows that compete and have a number from every seed. */
export function ranked(column: Column, format: Format, lowerIsBetter: boolean, competes: boolean[]): Child[] {
  const means = column.map((seeds, row) => (competes[row] && !seeds.includes(undefined) ? mean(known(seeds)) : undefined));
  const best = (lowerIsBetter ? Math.min : Math.max)(...known(means));
  const hasLosers = competes.some((does, row) => does && means[row] !== best);
  return column.map((seeds, row) => cell(seeds, format, hasLosers && means[row] === best));
}

/**
 * The mean of the rounds that all seeds have scored, in a band from the lowest seed to the highest. A seed that goes on
 * further is drawn by itself from there, since a mean of those that are left would jump. A lone run has its error bars instead.
 */
export function meanCurve(runs: Run[], x: (round: Round) => number, key: string): Pick<Line, "points" | "band" | "bars" | "tails"> {
  const seeds = runs.map(({ rounds }) => {
    const scored = rounds.filter((round) => numberAt(round, key) !== undefined);
    return new Map(scored.map((round) => [roundOf(round), [x(round), numberAt(round, key)] as [number, number]]));
  });
  const shared = [...(seeds[0]?.keys() ?? [])].filter((round) => seeds.every((seed) => seed.has(round)));
  const at = shared.map((round) => {
    const points = seeds.map((seed) => seed.get(round) as [number, number]);
    return { x: mean(points.map(([x]) => x)), ys: points.map(([, y]) => y) };
  });
  const last = shared.at(-1) ?? 0;
  const tails = seeds.map((seed) => [...seed].filter(([round]) => round >= last).map(([, point]) => point));
  return {
    points: at.map(({ x, ys }) => [x, mean(ys)]),
    band: runs.length > 1 ? at.map(({ x, ys }) => [x, Math.min(...ys), Math.max(...ys)]) : [],
    bars: runs.length > 1 ? [] : barsOf(runs[0]?.rounds ?? [], x, key),
    tails: tails.filter((tail) => tail.length > 1),
  };
}
