// One job: how it stands, why, and what an operator can do.
import { el, section, tiles } from "../dom";
import { count, percent, shown, size } from "../format";
import { numberAt, privacyTile } from "../metrics";
import { isStatisticsJob, statisticsOf, statisticsSections, statisticsTiles } from "../statistics/sections";
import { alerts } from "./alerts";
import { isGone, type Api, type JobEvent, type Setting, type Status, type Versions } from "./api";
import { Controls } from "./controls";
import { EventList, markOf } from "./events";
import { funnel } from "./funnel";
import { History } from "./history";
import { joining } from "./joining";
import { badge, faultOf, isOver, isStalled, link, origin, progress, sentence, type Shell, type View } from "./parts";
import { calmly, Region } from "./region";
import { scoreTiles } from "./scores";
import { settingList } from "./settings";
import { VersionTable } from "./versions";

function publishedTile({ published }: Status): Parameters<typeof tiles>[0] {
  const { version, candidate } = published;
  if (version === null && !candidate) return [];
  const note = candidate ? `version ${count(candidate.version)} goes to ${percent(candidate.share)} of devices` : "to all devices";
  return [["Published version", shown(version, count), note]];
}

function headline(status: Status, pace?: number): HTMLElement {
  const isMoving = status.status === "running" && !isStalled(status) && pace !== undefined;
  const round = `${shown(numberAt(status, "round.updates"), count)} of ${shown(numberAt(status, "round.updates_per_round"), count)} in this round`;
  const statistics = statisticsOf(status);
  return tiles([
    ...(statistics ? statisticsTiles(statistics) : isStatisticsJob(status) ? [] : scoreTiles(status)),
    ...publishedTile(status),
    ["Updates", shown(status.updates, count), isMoving ? `${count(Math.round(pace))} a minute` : isOver(status) ? "" : round],
    ["Devices", count(status.enrolled_devices + status.guest_devices), `${shown(numberAt(status, "round.open_tasks"), count)} at work`],
    ["Uploaded", shown(status.bytes_up, size), `${shown(status.bytes_down, size)} downloaded`],
    ...privacyTile(status),
  ]);
}

export class JobView implements View {
  readonly element = Object.assign(el("div"), { tabIndex: -1 });
  private readonly title = new Region();
  private readonly buttons = new Region("div.controls");
  private readonly alerts = new Region();
  private readonly standing = new Region();
  private readonly statistics = el("div");
  private readonly versionTable = new VersionTable();
  private readonly eventList = new EventList();
  private readonly funnel = new Region("div.card");
  private readonly settingList = new Region();
  private readonly joining = new Region();
  private readonly history: History;
  private readonly controls: Controls;
  private readonly path: string;
  private status?: Status;
  private versions: Versions = { best: null, versions: [] };
  private readonly events: JobEvent[] = [];
  private settings: Setting[] = [];
  private outages = 0; // runs of refreshes that failed
  private isInOutage = false;
  private isGone = false;

  constructor(
    private readonly api: Api,
    id: string,
    shell: Shell,
  ) {
    this.path = `/jobs/${id}`;
    this.history = new History(api, this.path);
    this.controls = new Controls(api, shell, this.element);
  }

  async refresh(): Promise<void> {
    if (this.isGone) return;
    try {
      await this.load();
      this.isInOutage = false;
    } catch (error) {
      if (isGone(error)) return this.showGone();
      if (!this.isInOutage) this.outages += 1;
      this.isInOutage = true;
      throw error;
    }
  }

  leave(): void {
    this.controls.close();
  }

  private async load(): Promise<void> {
    const { api, path, events } = this;
    const askedAt = performance.now();
    const status = await api.get<Status>(`${path}?hash=false`);
    // A job that is in trouble must still show what it can, and its buttons.
    const parts = await Promise.allSettled([
      api.get<Versions>(`${path}/versions`).then((versions) => (this.versions = versions)),
      api.get<{ events: JobEvent[] }>(`${path}/events?from=${(events.at(-1)?.number ?? 0) + 1}`).then((page) => page.events.forEach((event) => events.push(event))),
      api.get<{ settings: Setting[] }>(`${path}/settings`).then(({ settings }) => (this.settings = settings)),
      this.history.load(status),
    ]);
    await calmly(() => this.element.isConnected && this.draw(status));
    this.controls.follow(JSON.stringify([status.status, faultOf(status), events.length, this.outages]), askedAt);
    for (const part of parts) if (part.status === "rejected") throw part.reason;
  }

  private draw(status: Status): void {
    if (!this.status) this.layOut(isStatisticsJob(status));
    this.status = status;
    const controls = this.api.isAdmin ? this.controls : undefined;
    document.title = `${status.name} · Redpoll`;
    this.title.show(el("div.title", el("h1", status.name), badge(status)), el("p.note", ...origin(status)));
    this.buttons.show(...(controls?.buttons(status, this.settings) ?? []));
    this.alerts.show(...alerts(status));
    this.history.draw(status, this.events.map(markOf));
    const explanation = !faultOf(status) && el(isStalled(status) ? "p.notice" : "p.explanation", ...sentence(status.explanation));
    this.standing.show(progress(status), explanation, headline(status, this.history.pace));
    // The result never changes, so it is drawn once.
    const statistics = statisticsOf(status);
    if (statistics && !this.statistics.hasChildNodes()) this.statistics.append(...statisticsSections(statistics));
    this.versionTable.show(this.versions, status, controls?.forVersions(status));
    this.eventList.show(this.events);
    this.funnel.show(funnel(status));
    this.settingList.show(this.settings.length > 0 && section("Settings", "Those that can change while the job runs.", el("div.card", ...settingList(this.settings))));
    this.joining.show(!isOver(status) && joining(status));
  }

  private layOut(isStatistics: boolean): void {
    const versions = section("Versions", "The latest, the best and the published.", this.versionTable.element);
    this.element.append(
      el("p.note", link("All jobs", "#")),
      el("header", this.title.element, this.buttons.element),
      this.alerts.element,
      this.standing.element,
      ...(isStatistics ? [this.statistics] : [this.history.element, versions]),
      section("Events", isStatistics ? "" : "The charts mark each by its number.", this.eventList.element),
      section("From check-in to update", "By platform and app version, as devices report them.", this.funnel.element),
      this.joining.element,
      this.settingList.element,
    );
  }

  private showGone(): void {
    this.isGone = true;
    this.controls.noteGone();
    const title = this.status ? `${this.status.name} has been deleted` : "There is no such job";
    const why = this.status ? "The server no longer has its versions or its history." : "It may have been deleted.";
    this.element.replaceChildren(Object.assign(el("div.card.gone", el("h1", title), el("p", why), link("All jobs", "#")), { role: "alert" }));
    this.element.focus();
  }
}
