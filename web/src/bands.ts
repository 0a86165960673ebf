// What a chart draws under its lines: bands, error bars, and seeds by themselves.
import type uPlot from "uplot";
import type { Line } from "./chart";

type Points = Line["points"];

// A canvas drops a path whose coordinates are too large.
const FAR_ABOVE = -1e6;

const CAP = 3; // pixels, to each side of an error bar

const outline = (band: Line["band"] = []): Points => [
  ...band.map(([x, low]): Points[number] => [x, low]),
  ...band.map(([x, , high]): Points[number] => [x, high]).reverse(),
];

/** Widens a range of y to hold the bands, error bars and tails, as far as they are in view. */
export function extent(lines: Line[], range: [number, number], isInView: (x: number) => boolean): [number, number] {
  const points = lines.flatMap((line) => [...outline(line.band), ...outline(line.bars), ...(line.tails ?? []).flat()]).filter(([x]) => isInView(x));
  return points.reduce(([low, high], [, y]) => [Math.min(low, y), Math.max(high, y)], range);
}

/** The top of a chart of groups. One that diverged, to 100 times another's peak, runs off it instead of flattening the rest. */
export function ceilingOf(lines: Line[]): number {
  const peakOf = (line: Line) => line.points.reduce((peak, [, y]) => Math.max(peak, y), extent([line], [0, 0], () => true)[1]);
  const peaks = lines.map(peakOf).filter((peak) => peak > 0);
  const sane = peaks.filter((peak) => peak <= 100 * Math.min(...peaks));
  return sane.length < peaks.length ? Math.max(...sane) : Infinity;
}

function drawErrorBars(plot: uPlot, { bars = [] }: Line): void {
  const { ctx } = plot;
  const cap = CAP * devicePixelRatio;
  ctx.setLineDash([]);
  ctx.beginPath();
  for (const [at, ...ends] of bars) {
    const x = plot.valToPos(at, "x", true);
    const [low = 0, high = 0] = ends.map((end) => Math.max(FAR_ABOVE, plot.valToPos(end, "y", true)));
    ctx.rect(x, low, 0, high - low);
    for (const y of [low, high]) ctx.rect(x - cap, y, 2 * cap, 0);
  }
  ctx.stroke();
}

export function drawBand(plot: uPlot, line: Line, colour: string): void {
  const { ctx, bbox } = plot;
  const trace = (points: Points) => {
    ctx.beginPath();
    for (const [x, y] of points) ctx.lineTo(plot.valToPos(x, "x", true), Math.max(FAR_ABOVE, plot.valToPos(y, "y", true)));
  };
  ctx.save();
  ctx.beginPath();
  // The last error bar stands on the chart's edge.
  const margin = line.bars?.length ? (CAP + 1) * devicePixelRatio : 0;
  ctx.rect(bbox.left - margin, bbox.top, bbox.width + 2 * margin, bbox.height);
  ctx.clip();
  ctx.fillStyle = ctx.strokeStyle = colour;
  ctx.globalAlpha = line.dash ? 0.08 : 0.16;
  trace(outline(line.band));
  ctx.fill();
  ctx.globalAlpha = 0.8;
  ctx.lineWidth = devicePixelRatio;
  drawErrorBars(plot, line);
  ctx.setLineDash((line.dash ?? []).map((length) => length * devicePixelRatio));
  for (const tail of line.tails ?? []) {
    trace(tail);
    ctx.stroke();
  }
  ctx.restore();
}
