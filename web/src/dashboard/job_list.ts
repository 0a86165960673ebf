// All the jobs of a server.
import { el } from "../dom";
import { percent, shown } from "../format";
import type { Api, Summary } from "./api";
import { badge, isOver, link, progress, Region, sentence, type View } from "./parts";

function card(job: Summary): HTMLElement {
  return el(
    "li.card",
    el("div.title", el("h2", link(job.name, `#job/${job.id}`)), badge(job)),
    progress(job),
    el("p", ...sentence(job.explanation)),
    job.accuracy !== null && el("p.note", `Accuracy ${shown(job.accuracy, percent)}`),
  );
}

export class JobList implements View {
  private readonly jobs = new Region();
  readonly element = this.jobs.element;

  constructor(private readonly api: Api) {}

  async refresh(): Promise<void> {
    const { jobs } = await this.api.json<{ jobs: Summary[] }>("");
    jobs.reverse().sort((a, b) => Number(isOver(a)) - Number(isOver(b)));
    const none = el("p.card", ...sentence("There are none yet. `redpoll job submit job.toml` adds one."));
    this.jobs.show(el("h1", "Jobs"), jobs.length > 0 ? el("ul.jobs", ...jobs.map(card)) : none);
  }
}
