// Upright lines on a chart, for things that happened at one place on its x axis.
import type uPlot from "uplot";
import { el } from "./dom";

export interface Mark {
  x: number;
  /** A few characters. */
  label: string;
  description: string;
}

// In pixels. Marks that are nearer than this share a label.
const LABEL_ROOM = 26;

/** They are elements, so that the pointer can ask what each is. `marks` are in the order of x. */
export function drawMarks(plot: uPlot, marks: Mark[]): void {
  const groups: { left: number; members: Mark[] }[] = [];
  const lines = marks.flatMap((mark) => {
    if (mark.x < (plot.scales.x?.min ?? Infinity) || mark.x > (plot.scales.x?.max ?? -Infinity)) return [];
    const left = plot.valToPos(mark.x, "x");
    const last = groups.at(-1);
    if (last && left - last.left < LABEL_ROOM) last.members.push(mark);
    else groups.push({ left, members: [mark] });
    return [placed(el("div.mark"), left)];
  });
  const labels = groups.map(({ left, members }) => {
    const label = el("div.mark-label", members[0]?.label, members.length > 1 && "+");
    label.title = members.map(({ description }) => description).join("\n");
    return placed(label, left);
  });
  for (const old of plot.over.querySelectorAll(".mark, .mark-label")) old.remove();
  plot.over.append(...lines, ...labels);
}

function placed(element: HTMLElement, left: number): HTMLElement {
  element.style.left = `${left}px`;
  return element;
}
