// Line charts.
import uPlot from "uplot";
import { ceilingOf, drawBand, extent } from "./bands";
import { el } from "./dom";
import { count, decimal, type Format } from "./format";
import { drawMarks, type Mark } from "./marks";

export interface Line {
  label: string;
  /** As in CSS; it may be a variable. */
  colour: string;
  dash?: number[];
  faint?: boolean;
  points: [x: number, y: number][];
  band?: [x: number, low: number, high: number][];
  /** Error bars. */
  bars?: Line["band"];
  /** Thin lines that go with it. */
  tails?: [x: number, y: number][][];
}

const HEIGHT = 210;
const FONT = "12px system-ui, sans-serif";
const WHOLE_STEPS = Array.from({ length: 10 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();

// One listener for all, since one for each chart would keep it alive after it has left the page.
const plots = new WeakMap<Element, uPlot>();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const area of document.querySelectorAll(".plot")) plots.get(area)?.redraw(false, true);
});

// A canvas cannot read a variable of the styles itself.
function styled(colour: string): () => string {
  const variable = /^var\((.+)\)$/.exec(colour)?.[1];
  return () => (variable ? getComputedStyle(document.body).getPropertyValue(variable) : colour);
}

// The axis also has the marks and the ends of tails, at which no line may have a value.
function dataOf(lines: Line[], marks: Mark[]): uPlot.AlignedData {
  const tables = lines.map(({ points }): uPlot.AlignedData => [points.map(([x]) => x), points.map(([, y]) => y)]);
  const ends = lines.flatMap(({ tails = [] }) => tails.flatMap((tail) => tail.slice(-1).map(([x]) => x)));
  ends.push(...marks.map(({ x }) => x));
  ends.sort((a, b) => a - b);
  return uPlot.join(ends.length > 0 ? [...tables, [ends, ends]] : tables).slice(0, 1 + lines.length) as uPlot.AlignedData;
}

function axis(format: Format): uPlot.Axis {
  return {
    font: FONT,
    stroke: styled("var(--quiet)"),
    grid: { stroke: styled("var(--grid)"), width: 1 },
    ticks: { show: false },
    values: (_, ticks) => ticks.map(format),
  };
}

function seriesOf(line: Line, format: Format): uPlot.Series {
  return {
    label: line.label,
    stroke: styled(line.colour),
    width: line.faint ? 1 : 2,
    dash: (line.dash ?? (line.faint ? [4, 4] : [])).map((length) => length * devicePixelRatio),
    spanGaps: true,
    points: { show: line.points.length < 2 },
    value: (_, value) => (value == null ? "" : format(value)),
  };
}

// The range that the reader has dragged over, if any.
function zoomOf({ data: [xs], scales: { x } }: uPlot): { min: number; max: number } | undefined {
  const [min, max] = [x?.min ?? -Infinity, x?.max ?? Infinity];
  return min > (xs[0] ?? Infinity) || max < (xs[xs.length - 1] ?? -Infinity) ? { min, max } : undefined;
}

/** A chart that is as wide as its container. */
export class Chart {
  readonly element: HTMLElement;
  private readonly area = el("div.plot");
  private plot?: uPlot;
  private hidden = new Set<string>();
  private marks: Mark[] = [];

  constructor(
    title: string,
    private readonly format: Format,
    private lines: Line[] = [],
    private readonly isByRound = true,
    /** Whether a line that has diverged may leave the chart. */
    private readonly mayClip = false,
  ) {
    this.element = el("figure.card", el("figcaption", title), this.area);
    this.area.role = "img";
    this.area.ariaLabel = title;
    new ResizeObserver(() => this.fit()).observe(this.area);
  }

  /** It keeps the reader's zoom, and the lines that the reader has hidden. */
  show(lines: Line[], marks: Mark[] = []): void {
    const labels = (all: Line[]) => all.map(({ label, points }) => [label, points.length < 2]).join();
    const keepsSeries = labels(lines) === labels(this.lines);
    const zoom = this.plot && zoomOf(this.plot);
    if (this.plot) this.hidden = new Set(this.lines.filter((_, index) => !this.plot?.series[index + 1]?.show).map(({ label }) => label));
    [this.lines, this.marks] = [lines, marks];
    if (this.plot && keepsSeries) {
      this.plot.setData(dataOf(lines, marks));
    } else {
      this.plot?.destroy();
      this.plot = undefined;
      this.fit();
    }
    if (zoom) this.plot?.setScale("x", zoom);
  }

  /** Hides the lines with these labels, and shows all others. */
  hide(labels: Set<string>): void {
    this.hidden = labels;
    this.lines.forEach(({ label }, index) => this.plot?.setSeries(index + 1, { show: !labels.has(label) }));
  }

  private shownLines(plot: uPlot): Line[] {
    return this.lines.filter((_, index) => plot.series[index + 1]?.show);
  }

  private rangeOfY(plot: uPlot, min: number | null, max: number | null): uPlot.Range.MinMax {
    const isInView = (x: number) => x >= (plot.scales.x?.min ?? -Infinity) && x <= (plot.scales.x?.max ?? Infinity);
    const [low, high] = extent(this.shownLines(plot), [min ?? Infinity, max ?? -Infinity], isInView);
    const ceiling = this.mayClip ? ceilingOf(this.shownLines(plot)) : Infinity;
    return low <= high ? uPlot.rangeNum(low, low < ceiling ? Math.min(high, ceiling) : high, 0.1, true) : [0, 1];
  }

  private fit(): void {
    const width = this.area.clientWidth;
    if (!this.area.isConnected) {
      this.plot?.destroy();
      this.plot = undefined;
    }
    if (width === 0 || this.lines.length === 0 || width === this.plot?.width) return;
    if (this.plot) return this.plot.setSize({ width, height: HEIGHT });
    const formatX = this.isByRound ? count : decimal;
    const options: uPlot.Options = {
      width,
      height: HEIGHT,
      scales: { x: { time: false }, y: { range: (plot, min, max) => this.rangeOfY(plot, min, max) } },
      axes: [
        { ...axis(formatX), size: 28, ...(this.isByRound && { incrs: WHOLE_STEPS }) },
        { ...axis(this.format), size: 60 },
      ],
      series: [
        { label: "at", value: (_, value) => (value == null ? "" : formatX(value)) },
        ...this.lines.map((line) => ({ ...seriesOf(line, this.format), show: !this.hidden.has(line.label) })),
      ],
      cursor: { y: false },
      hooks: {
        drawAxes: [(plot) => this.shownLines(plot).forEach((line) => drawBand(plot, line, styled(line.colour)()))],
        draw: [(plot) => drawMarks(plot, this.marks)],
      },
    };
    this.plot = new uPlot(options, dataOf(this.lines, this.marks), this.area);
    plots.set(this.area, this.plot);
  }
}
