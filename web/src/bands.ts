// What a chart draws under its lines: bands, and seeds by themselves.
import type uPlot from "uplot";
import type { Line } from "./chart";

type Points = Line["points"];

// A canvas drops a path whose coordinates are too large.
const FAR_ABOVE = -1e6;

const outline = ({ band = [] }: Line): Points => [
  ...band.map(([x, low]): Points[number] => [x, low]),
  ...band.map(([x, , high]): Points[number] => [x, high]).reverse(),
];

/** Widens a range of y to hold the bands and tails, as far as they are in view. */
export function extent(lines: Line[], range: [number, number], isInView: (x: number) => boolean): [number, number] {
  const points = lines.flatMap((line) => [...outline(line), ...(line.tails ?? []).flat()]).filter(([x]) => isInView(x));
  return points.reduce(([low, high], [, y]) => [Math.min(low, y), Math.max(high, y)], range);
}

/** The top of a chart of groups. One that diverged, to 100 times another's peak, runs off it instead of flattening the rest. */
export function ceilingOf(lines: Line[]): number {
  const peakOf = (line: Line) => line.points.reduce((peak, [, y]) => Math.max(peak, y), extent([line], [0, 0], () => true)[1]);
  const peaks = lines.map(peakOf).filter((peak) => peak > 0);
  const sane = peaks.filter((peak) => peak <= 100 * Math.min(...peaks));
  return sane.length < peaks.length ? Math.max(...sane) : Infinity;
}

export function drawBand(plot: uPlot, line: Line, colour: string): void {
  const { ctx, bbox } = plot;
  const trace = (points: Points) => {
    ctx.beginPath();
    for (const [x, y] of points) ctx.lineTo(plot.valToPos(x, "x", true), Math.max(FAR_ABOVE, plot.valToPos(y, "y", true)));
  };
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  ctx.fillStyle = ctx.strokeStyle = colour;
  ctx.globalAlpha = line.dash ? 0.08 : 0.16;
  trace(outline(line));
  ctx.fill();
  ctx.globalAlpha = 0.8;
  ctx.lineWidth = devicePixelRatio;
  ctx.setLineDash((line.dash ?? []).map((length) => length * devicePixelRatio));
  for (const tail of line.tails ?? []) {
    trace(tail);
    ctx.stroke();
  }
  ctx.restore();
}
