// A job's rounds, and their charts.
import { Chart, type Line } from "../chart";
import { colour, el } from "../dom";
import { decimal, size, type Format } from "../format";
import { linesOf, metrics, numberAt, pointsOf, type Round } from "../metrics";
import type { Api, Status } from "./api";

const PAGE = 10_000;
const MAX_KEPT = 20_000;
// Enough rounds to even out the pace, and few enough to follow it.
const PACE_ROUNDS = 5;

const roundOf = (round: Round) => numberAt(round, "round") ?? 0;
const timeOf = (round?: Round) => numberAt(round ?? {}, "time_ms") ?? 0;

// The first round includes the wait for the first device, so it has none.
function paces(rounds: Round[]): Line["points"] {
  return rounds.flatMap((round, index): Line["points"] => {
    const [start, ...since] = rounds.slice(Math.max(1, index - PACE_ROUNDS), index + 1);
    const minutes = (timeOf(round) - timeOf(start)) / 60_000;
    const updates = since.reduce((sum, one) => sum + (numberAt(one, "updates") ?? 0), 0);
    return updates > 0 && minutes > 0 ? [[roundOf(round), updates / minutes]] : [];
  });
}

export class History {
  readonly element = el("div.grid");
  /** Updates a minute, over the latest rounds. */
  pace?: number;
  private readonly charts = new Map<string, Chart>();
  private rounds: Round[] = [];
  private settled = 0; // the first round whose scores may still change
  private seen = "";

  constructor(
    private readonly api: Api,
    private readonly job: string,
  ) {}

  async refresh(status: Status): Promise<void> {
    const now = JSON.stringify([status.rounds, status.scored_version, status.device_score]);
    if (now === this.seen) return;
    const first = Math.max(0, status.rounds - MAX_KEPT);
    const start = Math.max(first, Math.min(this.settled, status.rounds));
    const rounds = this.rounds.filter((round) => roundOf(round) >= first && roundOf(round) < start);
    for (let from: number | null = start; from !== null && from <= status.rounds; ) {
      const page: { rounds: Round[]; next: number | null } = await this.api.json(`/${this.job}/rounds?from=${from}&limit=${PAGE}`);
      rounds.push(...page.rounds);
      from = page.next;
    }
    this.rounds = rounds;
    this.settled = Math.min(status.rounds, status.scored_version ?? Infinity, status.device_score?.version ?? Infinity);
    if (status.scored_version === null && !status.device_score && status.rounds < PAGE / 10) this.settled = 0;
    this.seen = now;
    this.draw(status);
  }

  private draw(status: Status): void {
    const { rounds } = this;
    const line = (label: string, index: number, key: string) => ({ label, colour: colour(index), points: pointsOf(rounds, roundOf, key) });
    const pace = paces(rounds);
    this.pace = pace.at(-1)?.[1];
    for (const metric of metrics().filter(({ key }) => key !== "top_k_accuracy")) {
      this.show(`${metric.title} by round`, metric.format, linesOf(rounds, roundOf, metric));
    }
    this.show("Updates a minute", decimal, [{ label: "accepted", colour: colour(2), points: pace }]);
    if (status.mode === "async") this.show("Staleness, in rounds", decimal, [line("mean", 4, "staleness")]);
    this.show("Traffic so far", size, [line("up", 0, "bytes_up"), line("down", 1, "bytes_down")]);
  }

  private show(title: string, format: Format, lines: Line[]): void {
    const chart = this.charts.get(title) ?? new Chart(title, format);
    if (!this.charts.has(title)) this.element.append(chart.element);
    this.charts.set(title, chart);
    chart.element.hidden = !lines.some(({ points }) => points.length > 0) || this.rounds.length < 2;
    if (!chart.element.hidden) chart.show(lines);
  }
}
