// A job's rounds, and their charts. Each is numbered by the version that it made.
import { Chart, type Line } from "../chart";
import { colour, el } from "../dom";
import { decimal, size, type Format } from "../format";
import type { Mark } from "../marks";
import { ERROR_BARS, linesOf, numberAt, pointsOf, type Metric, type Round } from "../metrics";
import type { Api, Status } from "./api";
import { arrange } from "./region";
import { leadingMetrics, metricsOf, withoutSource } from "./scores";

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

/** What a chart is to show. Its key is that of a metric, or a name that no custom metric may have. */
interface Plan {
  key: string;
  title: string;
  format: Format;
  lines: Line[];
}

export class History {
  private readonly main = el("div.grid");
  private readonly minor = el("div.grid");
  private readonly more = el("details.more", el("summary", "More charts"), this.minor);
  private readonly note = Object.assign(el("p.note", ERROR_BARS), { hidden: true });
  readonly element = el("div", this.main, this.note, this.more);
  /** Updates a minute, over the latest rounds. */
  pace?: number;
  private readonly charts = new Map<string, Chart>();
  private rounds: Round[] = [];
  private marks: Mark[] = [];
  private settled = 0; // the first round whose scores may still change
  private loaded = "";
  private drawn = "";

  constructor(
    private readonly api: Api,
    private readonly path: string,
  ) {}

  async load(status: Status): Promise<void> {
    const now = JSON.stringify([status.version, status.scored_version, status.device_score]);
    if (now === this.loaded) return;
    const first = Math.max(0, status.version - MAX_KEPT);
    const start = Math.max(first, Math.min(this.settled, status.version));
    const rounds = this.rounds.filter((round) => roundOf(round) >= first && roundOf(round) < start);
    for (let from: number | null = start; from !== null && from <= status.version; ) {
      const page: { rounds: Round[]; next: number | null } = await this.api.get(`${this.path}/rounds?from=${from}&limit=${PAGE}`);
      rounds.push(...page.rounds);
      from = page.next;
    }
    this.rounds = rounds;
    this.settled = Math.min(status.version, status.scored_version ?? Infinity, status.device_score?.version ?? Infinity);
    if (status.scored_version === null && !status.device_score && status.version < PAGE / 10) this.settled = 0;
    this.loaded = now;
  }

  draw(status: Status, marks: Mark[]): void {
    const now = `${this.loaded} ${marks.length}`;
    if (now === this.drawn) return;
    this.drawn = now;
    const { rounds } = this;
    this.marks = marks.filter(({ x }) => x >= roundOf(rounds[0] ?? {}));
    const line = (label: string, index: number, key: string) => ({ label, colour: colour(index), points: pointsOf(rounds, roundOf, key) });
    const pace = paces(rounds);
    this.pace = pace.at(-1)?.[1];
    const all = metricsOf(status);
    const leading = leadingMetrics(status).flatMap(({ key }) => all.filter((metric) => metric.key === withoutSource(key)));
    const main = [...new Set([...leading, ...all.filter(({ minor, key }) => !minor && key !== "top_k_accuracy")])];
    const plan = (metric: Metric): Plan => ({ ...metric, title: `${metric.title} by round`, lines: linesOf(rounds, roundOf, metric) });
    this.fill(this.main, [
      ...main.map(plan),
      { key: "device_pace", title: "Updates a minute", format: decimal, lines: [{ label: "accepted", colour: colour(2), points: pace }] },
      { key: "staleness", title: "Staleness, in rounds", format: decimal, lines: status.mode === "async" ? [line("mean", 4, "staleness")] : [] },
      { key: "bytes_up", title: "Traffic so far", format: size, lines: [line("up", 0, "bytes_up"), line("down", 1, "bytes_down")] },
    ]);
    this.fill(this.minor, all.filter((metric) => !main.includes(metric)).map(plan));
    this.note.hidden = !rounds.some((round) => round.device_loss_interval);
    this.more.hidden = !this.minor.hasChildNodes();
  }

  private fill(grid: HTMLElement, plans: Plan[]): void {
    const withPoints = plans.filter(({ lines }) => this.rounds.length > 1 && lines.some(({ points }) => points.length > 0));
    const charts = withPoints.map(({ key, title, format, lines }) => {
      const chart = this.charts.get(key) ?? new Chart(title, format);
      this.charts.set(key, chart);
      return { chart, lines };
    });
    // First in their places, so that they have a width and take their height at once.
    arrange(grid, charts.map(({ chart }) => chart.element));
    for (const { chart, lines } of charts) chart.show(lines, this.marks);
  }
}
