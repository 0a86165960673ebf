// A column's histogram or frequencies, with error bars.
import { el, type Child } from "../dom";
import { percent } from "../format";
import { estimateCell, intervalOf, inWords, share, valueFormat, whole, type CategoryColumn, type Column, type Estimate, type NumberColumn } from "./result";

const MAX_CATEGORIES = 12;

/** A bar from zero to the value, and over it the error bar. What the noise has put below zero is drawn at zero. */
function bar(spec: string, estimate: Estimate, longest: number, title: string): HTMLElement {
  const element = Object.assign(el(spec, el("span.amount-bar"), estimate.low < estimate.high && el("span.error-bar")), { title });
  for (const end of ["value", "low", "high"] as const) {
    element.style.setProperty(`--${end}`, `${(100 * Math.max(0, estimate[end])) / longest}%`);
  }
  return element;
}

const longestOf = (estimates: Estimate[]) => estimates.reduce((longest, { high }) => Math.max(longest, high), 1);

function histogram(column: NumberColumn): Child[] {
  const { bounds: [low, high], histogram: bins } = column;
  const format = valueFormat(column);
  const edge = (index: number) => format(low + ((high - low) * index) / bins.length);
  const top = longestOf(bins);
  const bars = bins.map((bin, index) => bar("div", bin, top, `${edge(index)} to ${edge(index + 1)}: ${inWords(bin, whole)}`));
  const plot = Object.assign(el("div.histogram", ...bars), { role: "img", ariaLabel: `Histogram of ${column.name}` });
  const quantiles = column.quantiles.map((one) => el("div", el("dt", `${percent(one.share)} below`), el("dd", estimateCell(one, format))));
  return [
    el("p.note", whole(top)),
    plot,
    el("div.ends", el("span", format(low)), el("span", edge(bins.length / 2)), el("span", format(high))),
    quantiles.length > 0 && el("dl.quantiles", ...quantiles),
  ];
}

function frequencies({ categories, other }: CategoryColumn): Child[] {
  const longest = longestOf(categories.map(({ count }) => count));
  const row = (one: (typeof categories)[number]) => {
    const [estimate, format] = one.share ? [one.share, share] : [one.count, whole];
    const interval = intervalOf(estimate, format);
    const number = el("span", format(estimate.value), interval && el("span.spread", ` (${interval})`));
    return el("div.frequency", el("span", one.name), number, bar("div", one.count, longest, inWords(one.count, whole)));
  };
  const sorted = [...categories].sort((a, b) => b.count.value - a.count.value);
  const rest = sorted.slice(MAX_CATEGORIES);
  return [
    ...sorted.slice(0, MAX_CATEGORIES).map(row),
    rest.length > 0 && el("details", el("summary", `${whole(rest.length)} more`), el("div", ...rest.map(row))),
    other && other.high > 0 && el("p.note", `None of these: ${inWords(other, share)}`),
  ];
}

export const titleOf = ({ name, is_label }: Column): string => (is_label && name !== "label" ? `${name} (label)` : name);

export function figureOf(column: Column): HTMLElement {
  return el("figure.card", el("figcaption", titleOf(column)), ...(column.kind === "category" ? frequencies(column) : histogram(column)));
}
