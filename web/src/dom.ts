// Building elements. Text only ever becomes a text node, so names from users' files stay text.

export type Child = Node | string | null | undefined | false;

/** `spec` is a tag with any classes after dots, such as "div.card". */
export function el(spec: string, ...children: Child[]): HTMLElement {
  const [tag = "div", ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const child of children) if (child) element.append(child);
  return element;
}

/** Names an element among its siblings, so that a page which is drawn again can tell it from them. */
export function keyed(key: string | number, element: HTMLElement): HTMLElement {
  element.dataset.key = String(key);
  return element;
}

export function section(title: string, note: string, ...children: Child[]): HTMLElement {
  return el("section", el("h2", title), note && el("p.note", note), ...children);
}

export const tableRow = (cells: Child[]) => el("tr", ...cells.map((cell) => el("td", cell)));

/** The first column holds names, and the others numbers. A row is its cells, or a finished element. */
export function table(header: string[], rows: (Child[] | HTMLElement)[]): HTMLElement {
  const head = el("thead", el("tr", ...header.map((name) => el("th", name))));
  const body = el("tbody", ...rows.map((row) => (Array.isArray(row) ? tableRow(row) : row)));
  const whole = el("table", head, body);
  whole.style.setProperty("--numbers", String(header.length - 1));
  return el("div.scroll", whole);
}

export function tiles(entries: [label: string, value: string, note?: string][]): HTMLElement {
  const tile = ([label, value, note]: (typeof entries)[number]) =>
    keyed(label, el("div", el("dt", label), el("dd", value), note && el("dd.note", note)));
  return el("dl.tiles", ...entries.map(tile));
}

export function select(label: string, choices: string[], chosen: number, onChange: (index: number) => void): HTMLElement {
  const element = document.createElement("select");
  element.append(...choices.map((choice) => new Option(choice)));
  element.ariaLabel = label;
  element.selectedIndex = chosen;
  element.addEventListener("change", () => onChange(element.selectedIndex));
  return element;
}

/** One of the ten of styles.css, which follow the light or dark scheme. Further hues are a golden angle apart. */
export function colour(index: number): string {
  return index < 10 ? `var(--colour-${index})` : `hsl(${(index * 137.5) % 360} 65% ${index % 2 ? 42 : 58}%)`;
}

export function swatch(fill: string, label: string): HTMLElement {
  const mark = el("span.swatch");
  mark.style.background = fill;
  return el("span.key", mark, label);
}
