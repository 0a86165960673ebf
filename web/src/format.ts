// Numbers for people to read.

export type Format = (value: number) => string;

const digits = (most: number) => new Intl.NumberFormat("en", { maximumSignificantDigits: most });
const three = digits(3);
const four = digits(4);

export const count: Format = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });
export const decimal: Format = (value) =>
  value === 0 || (Math.abs(value) > 1e-5 && Math.abs(value) < 1e7) ? four.format(value) : value.toExponential(2);
export const percent: Format = (fraction) => `${four.format(100 * fraction)}%`;

export interface Unit {
  name: string;
  size: number;
}

const SIZES = ["B", "kB", "MB", "GB", "TB", "PB"].map((name, power) => ({ name, size: 1000 ** power }));
const TIMES = [
  { name: "s", size: 1 },
  { name: "min", size: 60 },
  { name: "h", size: 3600 },
  { name: "days", size: 86_400 },
];

function unitAmong(units: Unit[], value: number, least: number): Unit {
  return units.filter((unit, index) => index === 0 || value >= least * unit.size).at(-1) ?? { name: "", size: 1 };
}

export const sizeUnit = (bytes: number): Unit => unitAmong(SIZES, bytes, 1);
export const timeUnit = (seconds: number): Unit => unitAmong(TIMES, seconds, 2);

export const inUnit = (value: number, unit: Unit) => `${three.format(value / unit.size)} ${unit.name}`;
export const size: Format = (bytes) => inUnit(bytes, sizeUnit(bytes));
export const span: Format = (seconds) => inUnit(seconds, timeUnit(seconds));

/** A dash for what is no number. */
export function shown(value: unknown, format: Format): string {
  return typeof value === "number" ? format(value) : "–";
}
