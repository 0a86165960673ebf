// What the dashboard's views share.
import { el, keyed, type Child } from "../dom";
import { count, shown, span } from "../format";
import type { Summary } from "./api";

export interface View {
  readonly element: HTMLElement;
  /** Asks the server, and shows what it says. */
  refresh(): Promise<void>;
  /** The page is about to show something else. */
  leave?(): void;
}

/** What a view may ask of the page around it. */
export interface Shell {
  refreshNow(): void;
  /** Says for a few seconds what has been done. */
  announce(news: string): void;
  /** The corner of the screen for what must be seen wherever the page is scrolled to. */
  readonly toasts: HTMLElement;
}

interface ButtonOptions {
  /** A button with the same key is the same button, though its label has changed. */
  key?: string;
  /** For a screen reader, where the label alone would not say enough. */
  name?: string;
  look?: "primary" | "danger";
}

export function button(label: string, act: () => void, { key = label, name, look }: ButtonOptions = {}): HTMLElement {
  // The second click of a double one could land on Resume, and undo the first.
  const onclick = ({ detail }: MouseEvent) => void (detail < 2 && act());
  return keyed(key, Object.assign(el(look ? `button.${look}` : "button", label), { type: "button", onclick, ariaLabel: name ?? null }));
}

export function link(label: string, target: string): HTMLElement {
  return Object.assign(el("a", label), { href: target });
}

const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** In the reader's own language and time zone. */
export function moment(time_ms: number): HTMLElement {
  return Object.assign(el("time", DATE_AND_TIME.format(time_ms)), { dateTime: new Date(time_ms).toISOString() });
}

/** What tells two jobs of one name apart. */
export const origin = (job: Summary): Child[] => ["Started ", moment(job.created_ms), " · ", el("span.id", "id ", el("code", job.id))];

// The reasons for which a job stands still that are faults on the server, and no mere wait for devices.
const FAULTS: Record<string, string | undefined> = {
  step_failed: "The server's step has failed",
  no_strategy: "The server lacks this job's strategy",
  storage: "The server cannot store anything",
  damaged: "This job's stored state is damaged",
  memory: "The server is out of memory",
  unmasker: "The unmasker is not answering",
};

export const faultOf = (job: Summary) => FAULTS[job.reason];
export const isOver = (job: Summary) => job.status !== "running" && job.status !== "paused";
export const canBeSteered = (job: Summary) => !isOver(job) || job.status === "finished";
export const isStalled = (job: Summary) => job.status === "running" && !["advancing", "waiting_for_updates"].includes(job.reason);

export function badge(job: Summary): HTMLElement {
  const state = faultOf(job) ? "needs_attention" : isStalled(job) ? "waiting" : job.status;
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

/** The server's errors come without a full stop. */
export const withStop = (message: string) => (/[.?!]$/.test(message) ? message : `${message}.`);
