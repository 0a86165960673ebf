// All the jobs of a server.
import { el, keyed } from "../dom";
import { shown } from "../format";
import type { Api, Summary } from "./api";
import { badge, isOver, link, origin, progress, sentence, type View } from "./parts";
import { calmly, Region } from "./region";
import { latestValue, leadingMetrics } from "./scores";

const MAX_SCORES = 2;

function card(job: Summary): HTMLElement {
  const scores = leadingMetrics(job)
    .slice(0, MAX_SCORES)
    .map((metric) => el("span", `${metric.title} `, el("strong", shown(latestValue(job, metric), metric.format))));
  const title = el("div.title", el("h2", link(job.name, `#job/${job.id}`)), badge(job), el("div.scores", ...scores));
  return keyed(job.id, el("li.card", title, progress(job), el("p", ...sentence(job.explanation)), el("p.note", ...origin(job))));
}

export class JobList implements View {
  private readonly jobs = new Region();
  readonly element = this.jobs.element;

  constructor(private readonly api: Api) {}

  async refresh(): Promise<void> {
    const { jobs } = await this.api.get<{ jobs: Summary[] }>("/jobs");
    jobs.reverse().sort((a, b) => Number(isOver(a)) - Number(isOver(b)) || b.created_ms - a.created_ms);
    const none = el("p.card", ...sentence("There are none yet. `redpoll job submit job.toml` adds one."));
    await calmly(() => this.jobs.show(el("h1", "Jobs"), jobs.length > 0 ? el("ul.jobs", ...jobs.map(card)) : none));
  }
}
