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

export function section(title: string, note: string, ...children: Child[]): HTMLElement {
  return el("section", el("h2", title), note && el("p.note", note), ...children);
}

/** The first column holds names, and the others numbers. */
export function table(header: string[], rows: Child[][]): HTMLElement {
  const head = el("thead", el("tr", ...header.map((name) => el("th", name))));
  const body = el("tbody", ...rows.map((row) => el("tr", ...row.map((cell) => el("td", cell)))));
  return el("div.scroll", el("table", head, body));
}

export function tiles(entries: [label: string, value: string, note?: string][]): HTMLElement {
  const tile = ([label, value, note]: (typeof entries)[number]) =>
    el("div", el("dt", label), el("dd", value), note && el("dd.note", note));
  return el("dl.tiles", ...entries.map(tile));
}

/** One of the palette of styles.css, which follows the light or dark scheme. */
export function colour(index: number): string {
  return `var(--colour-${index % 10})`;
}

export function swatch(fill: string, label: string): HTMLElement {
  const mark = el("span.swatch");
  mark.style.background = fill;
  return el("span.key", mark, label);
}
