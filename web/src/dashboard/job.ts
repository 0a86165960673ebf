// One job: how it stands, why, and what an operator can do.
import { el, section, table, tiles } from "../dom";
import { count, decimal, percent, shown, size } from "../format";
import { bestMetric, numberAt, privacyTile, type Metric } from "../metrics";
import type { Api, Status, Versions } from "./api";
import { funnel } from "./funnel";
import { History } from "./history";
import { badge, button, isOver, isStalled, link, progress, Region, sentence, type View } from "./parts";

const FORMATS = ["redpoll", "safetensors", "pte"];
const MAX_VERSIONS = 8;

const forShell = (word: string) => (/^[\w./:][\w./:-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function joinCommand({ name, id, access }: Status): string {
  const server = forShell(new URL(".", location.href).href.replace(/\/$/, ""));
  const job = name.startsWith("-") ? id : forShell(name);
  const token = access === "token" ? " --token-file job.token" : "";
  // The page is a secure context unless it came by plain HTTP from beyond loopback.
  const plain = isSecureContext ? "" : " --allow-plain-http";
  return `redpoll device --server ${server}${plain} --job ${job}${token} --data DATA --state device-state`;
}

function headline(status: Status, pace?: number): HTMLElement {
  const scores = status.scored_version === null && status.device_score ? status.device_score : status;
  const source = scores === status ? `at round ${shown(status.scored_version, count)}` : "on devices";
  const entries: Parameters<typeof tiles>[0] = [];
  if (numberAt(scores, "accuracy") !== undefined) entries.push(["Accuracy", shown(scores.accuracy, percent), source]);
  entries.push(scores.loss === null ? ["Loss", shown(status.train_loss, decimal), "in training"] : ["Loss", shown(scores.loss, decimal), source]);
  const isMoving = status.status === "running" && !isStalled(status) && pace !== undefined;
  const round = `${shown(numberAt(status, "round.updates"), count)} of ${shown(numberAt(status, "round.updates_per_round"), count)} in this round`;
  return tiles([
    ...entries,
    ["Updates", shown(status.updates, count), isMoving ? `${count(Math.round(pace))} a minute` : isOver(status) ? "" : round],
    ["Devices", shown(status.enrolled_devices, count), `${shown(numberAt(status, "round.open_tasks"), count)} at work`],
    ["Uploaded", shown(status.bytes_up, size), `${shown(status.bytes_down, size)} downloaded`],
    ...privacyTile(status),
  ]);
}

export class JobView implements View {
  readonly element = el("div");
  private readonly title = new Region("div.title");
  private readonly controls = new Region("div.controls");
  private readonly failure = new Region();
  private readonly standing = new Region();
  private readonly funnel = new Region("div.card");
  private readonly versions = new Region("div.card");
  private readonly joining = new Region();
  private readonly history: History;
  private lastLoad = Promise.resolve();

  constructor(
    private readonly api: Api,
    private readonly id: string,
  ) {
    this.history = new History(api, id);
    this.failure.element.role = "alert";
  }

  // One at a time, so that an older answer never replaces a newer.
  refresh(): Promise<void> {
    const load = () => this.load();
    return (this.lastLoad = this.lastLoad.then(load, load));
  }

  private async load(): Promise<void> {
    const [status, versions] = await Promise.all([
      this.api.json<Status>(`/${this.id}?hash=false`),
      this.api.json<Versions>(`/${this.id}/versions`),
    ]);
    await this.history.refresh(status);
    if (!this.element.hasChildNodes()) this.layOut();
    if (this.element.isConnected) document.title = `${status.name} · Redpoll`;
    this.title.show(el("h1", status.name), badge(status));
    this.controls.show(...(isOver(status) ? [] : this.buttonsFor(status)));
    const explanation = el(isStalled(status) ? "p.notice" : "p.explanation", ...sentence(status.explanation));
    this.standing.show(progress(status), explanation, headline(status, this.history.pace));
    this.funnel.show(funnel(status));
    this.versions.show(this.tableOf(versions, bestMetric(status)));
    const token = status.access === "token" ? "job.token holds the job's enrolment token, or a JWT. " : "";
    const state = "The folder device-state keeps its identity, so give each device its own.";
    this.joining.show(!isOver(status) && section("Join a device", `${token}DATA is the device's own examples. ${state}`, el("pre.card", joinCommand(status))));
  }

  private layOut(): void {
    this.element.append(
      el("p.note", link("All jobs", "#")),
      el("header", this.title.element, this.controls.element),
      this.failure.element,
      this.standing.element,
      this.history.element,
      section("From check-in to update", "By platform and app version, as devices report them.", this.funnel.element),
      section("Versions", "The latest, and the best.", this.versions.element),
      this.joining.element,
    );
  }

  private buttonsFor({ status, name }: Status): HTMLElement[] {
    const order = (verb: string) => void this.attempt(() => this.api.json(`/${this.id}/${verb}`, "POST"));
    const cancel = () => confirm(`Cancel ${name} for good? Its versions can still be downloaded.`) && order("cancel");
    return [button(status === "paused" ? "Resume" : "Pause", () => order(status === "paused" ? "resume" : "pause"), "pause"), button("Cancel job", cancel)];
  }

  private tableOf({ versions, best }: Versions, chosenBy?: Metric): HTMLElement {
    const columns = [{ key: "accuracy", title: "Accuracy", format: percent }, { key: "loss", title: "Loss", format: decimal }];
    if (chosenBy && !columns.some(({ key }) => key === chosenBy.key)) columns.unshift(chosenBy);
    const listed = versions.filter(({ version }, index) => version === best || index >= versions.length - MAX_VERSIONS).reverse();
    const download = (version: number, format: string) => {
      const control = button(`.${format}`, () => void this.attempt(() => this.download(version, format)), `${version}.${format}`);
      return Object.assign(control, { ariaLabel: `Download version ${version} as .${format}` });
    };
    const rows = listed.map(({ version, time_ms, metrics }) => [
      el("span", count(version), version === best && el("span.badge", "best")),
      new Date(time_ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }),
      ...columns.map(({ key, format }) => shown(metrics[key], format)),
      el("div.downloads", ...FORMATS.map((format) => download(version, format))),
    ]);
    return table(["Version", "Made", ...columns.map(({ title }) => title), "Download"], rows);
  }

  private async download(version: number, format: string): Promise<void> {
    const file = await this.api.file(`/${this.id}/versions/${version}?format=${format}`);
    const href = URL.createObjectURL(file);
    Object.assign(el("a"), { href, download: file.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  private async attempt(action: () => Promise<unknown>): Promise<void> {
    this.failure.show();
    try {
      await action();
      await this.refresh();
    } catch (error) {
      this.failure.show(el("p.notice", `That did not work: ${error instanceof Error ? error.message : String(error)}.`));
      this.failure.element.scrollIntoView({ block: "nearest" });
    }
  }
}
