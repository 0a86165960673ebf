// Bars that are made of elements, so that each part can say what it is.
import { el, swatch } from "./dom";
import { count, percent } from "./format";

export interface Part {
  label: string;
  amount: number;
  fill: string;
}

function stack(spec: string, parts: Part[], prefix = ""): HTMLElement {
  const piece = ({ label, amount, fill }: Part) => {
    const element = el("span");
    element.style.flexGrow = String(amount);
    element.style.background = fill;
    element.title = `${prefix}${label}: ${count(amount)}`;
    return element;
  };
  return el(spec, ...parts.map(piece));
}

const total = (parts: Part[]) => parts.reduce((sum, part) => sum + part.amount, 0);

/** One bar, with a key that gives each part's amount and share. */
export function shares(all: Part[]): HTMLElement {
  const parts = all.filter(({ amount }) => amount > 0);
  const key = ({ label, amount, fill }: Part) =>
    swatch(fill, `${label} ${count(amount)} (${percent(Math.round((1000 * amount) / total(parts)) / 1000)})`);
  return el("div", stack("div.shares", parts), el("div.keys", ...parts.map(key)));
}

/** Upright stacks side by side, each as tall as its total. */
export function columns(stacks: { name: string; parts: Part[] }[], left: string, right: string): HTMLElement {
  const tallest = Math.max(1, ...stacks.map(({ parts }) => total(parts)));
  const column = ({ name, parts }: (typeof stacks)[number]) => {
    const element = stack("div", parts, `${name}, `);
    element.style.height = `${(100 * total(parts)) / tallest}%`;
    return element;
  };
  const scale = el("div.ends", el("span", left), el("span", `tallest: ${count(tallest)}`), el("span", right));
  return el("div", el("div.columns", ...stacks.map(column)), scale);
}
