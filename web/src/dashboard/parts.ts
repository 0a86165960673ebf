// What the dashboard's views share.
import { el, type Child } from "../dom";
import { count, shown, span } from "../format";
import type { Summary } from "./api";

export interface View {
  readonly element: HTMLElement;
  /** Asks the server, and shows what it says. */
  refresh(): Promise<void>;
}

/** A part of a page that is drawn again only when it would change, so that selections and the focus stay. */
export class Region {
  readonly element: HTMLElement;

  constructor(spec = "div") {
    this.element = el(spec);
  }

  show(...children: Child[]): void {
    const fresh = el("div", ...children);
    const before = [...this.element.childNodes];
    const isSame = before.length === fresh.childNodes.length && before.every((node, index) => node.isEqualNode(fresh.childNodes[index] ?? null));
    if (isSame) return;
    const focused = this.element.contains(document.activeElement) && (document.activeElement as HTMLElement).dataset.key;
    this.element.replaceChildren(...fresh.childNodes);
    if (focused) this.element.querySelector<HTMLElement>(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  }
}

/** A control with the same `key` takes over the focus when its region is drawn again. */
export function button(label: string, act: () => void, key = label): HTMLElement {
  const element = Object.assign(el("button", label), { type: "button", onclick: act });
  element.dataset.key = key;
  return element;
}

export function link(label: string, target: string): HTMLElement {
  const element = Object.assign(el("a", label), { href: target });
  element.dataset.key = target;
  return element;
}

export const isOver = (job: Summary) => job.status !== "running" && job.status !== "paused";
export const isStalled = (job: Summary) => job.status === "running" && !["advancing", "waiting_for_updates"].includes(job.reason);

export function badge(job: Summary): HTMLElement {
  const state = isStalled(job) ? "waiting" : job.status;
  return el(`span.badge.${state}`, state.replace("_", " "));
}

export function progress(job: Summary): HTMLElement {
  const bar = Object.assign(el("progress"), { max: job.total_rounds, value: job.rounds, ariaLabel: "Rounds" });
  const hasPace = job.status === "running" && !isStalled(job) && job.seconds_left !== null;
  const left = hasPace && el("span", `about ${shown(Math.ceil(job.seconds_left ?? 0), span)} left`);
  return el("div.progress", bar, el("div.ends", el("span", `${count(job.rounds)} of ${count(job.total_rounds)} rounds`), left));
}

/** The server's sentences have commands between backticks. */
export function sentence(message: string): Child[] {
  return message.split("`").map((part, index) => (index % 2 ? el("code", part) : part));
}
