// The result of a statistics job, as docs/statistics.md has it, and its numbers for people to read.
import { el, type Child } from "../dom";
import { percent, span, type Format } from "../format";

/** With the interval that the noise leaves. */
export interface Estimate {
  value: number;
  low: number;
  high: number;
}

interface Counted {
  name: string;
  is_label: boolean;
  count: Estimate;
  /** This and all others that may be null are so where the noise hides them. */
  missing: Estimate | null;
}

export interface NumberColumn extends Counted {
  kind: "number" | "time";
  bounds: [number, number];
  below: Estimate | null;
  above: Estimate | null;
  mean: Estimate | null;
  deviation: Estimate | null;
  quantiles: (Estimate & { share: number })[];
  histogram: Estimate[];
}

export interface CategoryColumn extends Counted {
  kind: "category";
  other: Estimate | null;
  categories: { name: string; count: Estimate; share: Estimate | null }[];
}

export type Column = NumberColumn | CategoryColumn;

export interface Statistics {
  devices: number;
  weight_cap: number | null;
  confidence: number;
  count: Estimate;
  privacy: object | null;
  columns: Column[];
}

export const whole: Format = (value) => (Math.round(value) || 0).toLocaleString("en");
export const share: Format = (fraction) => percent(fraction < 1e-6 ? 0 : Number(fraction.toPrecision(fraction < 0.1 ? 2 : 3)));

const MAX_DATE = 8.64e12; // seconds
const DAY = 86_400;

/** With enough digits to tell places within the bounds apart, however far from zero those are. */
export function valueFormat({ kind, bounds: [low, high] }: NumberColumn): Format {
  if (kind === "time" && Math.max(-low, high) < MAX_DATE / 2) {
    const length = high - low > 100 * DAY ? "2000-01-01".length : "2000-01-01T00:00".length;
    return (seconds) => new Date(1000 * Math.min(MAX_DATE, Math.max(-MAX_DATE, seconds))).toISOString().slice(0, length).replace("T", " ");
  }
  const decimals = 3 - Math.floor(Math.log10(high - low || 1));
  if (decimals > 8 || decimals < -9) return (value) => value.toExponential(3);
  // A value that is small beside the bounds gets one digit more.
  const digitsFor = (value: number) => Math.max(0, decimals + (Math.abs(value) < (high - low) / 100 ? 1 : 0));
  return (value) => value.toLocaleString("en", { maximumFractionDigits: digitsFor(value) }).replace(/^-0$/, "0");
}

export const deviationFormat = (column: NumberColumn): Format => (column.kind === "time" ? span : valueFormat(column));

/** Empty for an exact one. */
export const intervalOf = ({ low, high }: Estimate, format: Format): string => (low < high ? `${format(low)} to ${format(high)}` : "");

export function inWords(estimate: Estimate, format: Format): string {
  const interval = intervalOf(estimate, format);
  return `${format(estimate.value)}${interval && ` (${interval})`}`;
}

/** The value, above its interval. */
export function estimateCell(estimate: Estimate | null | undefined, format: Format): Child {
  if (!estimate) return "–";
  const interval = intervalOf(estimate, format);
  return el("span.score", el("span", format(estimate.value)), interval && el("span.spread", ` ${interval}`));
}
