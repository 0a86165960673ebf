// The versions that a job keeps, and what can be done with each.
import { el, keyed, table, tableRow, type Child } from "../dom";
import { count, percent, shown } from "../format";
import { numberAt, type Metric } from "../metrics";
import type { Status, Version, Versions } from "./api";
import { button, canBeSteered, moment } from "./parts";
import { isInUse, Region } from "./region";
import { isOnDevices, leadingMetrics } from "./scores";

const FORMATS = ["redpoll", "safetensors", "pte"];
const MAX_LISTED = 8;

export interface VersionActions {
  download(version: number, format: string): void;
  publish(version: number): void;
  rollBack(version: number): void;
}

function badgesOf({ version }: Version, { best, versions }: Versions, { published }: Status): string[] {
  const badges = [
    version === best && "best",
    version === published.version && "published",
    version === published.candidate?.version && `offered to ${percent(published.candidate.share)}`,
    !versions.some((kept) => kept.version === version) && "no longer kept",
  ];
  return badges.filter((badge) => badge !== false);
}

function scoreOf({ version, metrics }: Version, metric: Metric, status: Status): string {
  const value = numberAt(metrics, metric.key);
  if (value !== undefined || isOnDevices(metric)) return shown(value, metric.format);
  return version === status.evaluation_failure?.version ? "failed" : status.pending_scores.includes(version) ? "scoring" : "–";
}

function buttonsOf(version: number, status: Status, actions: VersionActions): Child[] {
  const download = (format: string) => button(`.${format}`, () => actions.download(version, format), { name: `Download version ${version} as .${format}` });
  const publish = button("Publish", () => actions.publish(version), { name: `Publish version ${version}` });
  const rollBack = button("Roll back", () => actions.rollBack(version), { name: `Roll back to version ${version}` });
  return [el("div.actions", ...FORMATS.map(download)), el("div.actions", version < status.version && canBeSteered(status) && rollBack, publish)];
}

export class VersionTable {
  private readonly region = new Region("div.card.feed.versions");
  readonly element = this.region.element;
  private listed: Version[] = [];
  private lastFocused: Node | null = null;
  private showsAll = false;

  constructor() {
    this.element.addEventListener("focusin", ({ target }) => (this.lastFocused = target as Node));
  }

  /** Without `actions` it has no buttons. */
  show(kept: Versions, status: Status, actions?: VersionActions): void {
    const { versions } = kept;
    const isWanted = (one: Version, index: number) =>
      this.showsAll || index >= versions.length - MAX_LISTED || badgesOf(one, kept, status).length > 0;
    const byNumber = new Map([...this.inUse(), ...versions.filter(isWanted)].map((one) => [one.version, one]));
    this.listed = [...byNumber.values()].sort((a, b) => b.version - a.version);

    const columns = leadingMetrics(status);
    const header = ["Version", "Made", ...columns.map(({ title }) => title), ...(actions ? ["Download", "Use"] : [])];
    const row = (one: Version) => {
      const badges = [...badgesOf(one, kept, status), ...(one.rollback_to === null ? [] : [`copy of ${count(one.rollback_to)}`])];
      const name = el("span", el("strong", count(one.version)), ...badges.map((badge) => keyed(badge, el("span.badge", badge))));
      const scores = columns.map((metric) => scoreOf(one, metric, status));
      const made = tableRow([name, moment(one.time_ms), ...scores, ...(actions ? buttonsOf(one.version, status, actions) : [])]);
      // On a phone the header is hidden, and each score has its column's name.
      made.querySelectorAll("td").forEach((cell, index) => {
        keyed(header[index] ?? "", cell);
        if (index < 2 || index >= 2 + columns.length) return;
        cell.dataset.label = header[index];
        cell.classList.toggle("none", cell.textContent === "–");
      });
      return keyed(one.version, made);
    };
    const toggle = () => ((this.showsAll = !this.showsAll), this.show(kept, status, actions));
    this.region.show(
      table(header, this.listed.map(row)),
      versions.length > MAX_LISTED && button(this.showsAll ? "Show fewer versions" : `Show all ${count(versions.length)} versions`, toggle, { key: "all" }),
    );
  }

  // The versions whose rows have the focus or a selection, or have opened the dialog.
  private inUse(): Version[] {
    const opener = document.querySelector("dialog[open]") && this.lastFocused;
    const rows = [...this.element.querySelectorAll("tr")].filter((row) => isInUse(row) || row.contains(opener));
    return this.listed.filter(({ version }) => rows.some(({ dataset }) => dataset.key === String(version)));
  }
}
