// Line charts.
import uPlot from "uplot";
import { el } from "./dom";
import { decimal, type Format } from "./format";

export interface Line {
  label: string;
  /** An index into the palette. */
  colour: number;
  faint?: boolean;
  points: [x: number, y: number][];
}

const HEIGHT = 210;
const FONT = "12px system-ui, sans-serif";

// One listener for all, since one for each chart would keep it alive after it has left the page.
const plots = new WeakMap<Element, uPlot>();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const area of document.querySelectorAll(".plot")) plots.get(area)?.redraw(false, true);
});

// A canvas cannot read a variable of the styles itself.
const styled = (name: string) => () => getComputedStyle(document.body).getPropertyValue(name);

function dataOf(lines: Line[]): uPlot.AlignedData {
  return uPlot.join(lines.map(({ points }) => [points.map(([x]) => x), points.map(([, y]) => y)]));
}

function axis(format: Format): uPlot.Axis {
  return {
    font: FONT,
    stroke: styled("--quiet"),
    grid: { stroke: styled("--grid"), width: 1 },
    ticks: { show: false },
    values: (_, ticks) => ticks.map(format),
  };
}

function seriesOf(line: Line, format: Format): uPlot.Series {
  return {
    label: line.label,
    stroke: styled(`--colour-${line.colour % 10}`),
    width: line.faint ? 1 : 2,
    dash: line.faint ? [4, 4] : [],
    spanGaps: true,
    points: { show: line.points.length < 2 },
    value: (_, value) => (value == null ? "" : format(value)),
  };
}

/** A chart that is as wide as its container. */
export class Chart {
  readonly element: HTMLElement;
  private readonly area = el("div.plot");
  private plot?: uPlot;

  constructor(
    title: string,
    private readonly format: Format,
    private lines: Line[] = [],
  ) {
    this.element = el("figure.card", el("figcaption", title), this.area);
    this.area.role = "img";
    this.area.ariaLabel = title;
    new ResizeObserver(() => this.fit()).observe(this.area);
  }

  show(lines: Line[]): void {
    const labels = (all: Line[]) => all.map(({ label, points }) => [label, points.length < 2]).join();
    const keepsSeries = labels(lines) === labels(this.lines);
    this.lines = lines;
    if (this.plot && keepsSeries) return this.plot.setData(dataOf(lines));
    this.plot?.destroy();
    this.plot = undefined;
    this.fit();
  }

  private fit(): void {
    const width = this.area.clientWidth;
    if (!this.area.isConnected) {
      this.plot?.destroy();
      this.plot = undefined;
    }
    if (width === 0 || this.lines.length === 0 || width === this.plot?.width) return;
    if (this.plot) return this.plot.setSize({ width, height: HEIGHT });
    const options: uPlot.Options = {
      width,
      height: HEIGHT,
      scales: { x: { time: false } },
      axes: [
        { ...axis(decimal), size: 28 },
        { ...axis(this.format), size: 60 },
      ],
      series: [
        { label: "at", value: (_, value) => (value == null ? "" : decimal(value)) },
        ...this.lines.map((line) => seriesOf(line, this.format)),
      ],
      cursor: { y: false },
    };
    this.plot = new uPlot(options, dataOf(this.lines), this.area);
    plots.set(this.area, this.plot);
  }
}
