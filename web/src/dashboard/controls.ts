// What an operator can do to a job.
import { isStatisticsJob } from "../statistics/sections";
import type { Api, Setting, Status } from "./api";
import { Attempts } from "./attempts";
import { Dialog, type Question } from "./dialog";
import { button, isOver, type Shell } from "./parts";
import { cancelling, deleting, extending, pathOf, publishing, rollingBack } from "./questions";
import { changing } from "./settings";
import type { VersionActions } from "./versions";

export class Controls {
  private readonly attempts: Attempts;
  private readonly dialog: Dialog;
  private onDeleted?: () => void; // while the dialog is the one that deletes

  constructor(
    api: Api,
    private readonly shell: Shell,
    /** Gets the focus after a dialog whose button has gone. */
    home: HTMLElement,
  ) {
    this.attempts = new Attempts(api, true);
    this.dialog = new Dialog(api);
    this.dialog.element.addEventListener("close", () => {
      const focused = document.activeElement;
      if (focused === document.body || this.dialog.element.contains(focused)) home.focus({ preventScroll: true });
    });
    shell.toasts.append(this.attempts.element);
    shell.toasts.after(this.dialog.element);
  }

  buttons(job: Status, settings: Setting[]): HTMLElement[] {
    const verb = job.status === "paused" ? "Resume" : "Pause";
    return [
      !isOver(job) && button(verb, () => void this.order(job, verb.toLowerCase()), { key: "pause" }),
      // One that has reached its target early needs another target, and not more rounds.
      job.status === "finished" && job.rounds >= job.total_rounds && !isStatisticsJob(job) && button("Add rounds", () => this.ask(extending(job))),
      settings.length > 0 && button("Change settings", () => this.ask(changing(job, settings))),
      isOver(job)
        ? button("Delete job", () => this.askToDelete(job), { look: "danger" })
        : button("Cancel job", () => this.ask(cancelling(job)), { look: "danger" }),
    ].filter((one) => one !== false);
  }

  forVersions(job: Status): VersionActions {
    return {
      download: (version, format) => void this.attempts.download(`${pathOf(job)}/versions/${version}?format=${format}`),
      publish: (version) => this.ask(publishing(job, version)),
      rollBack: (version) => this.ask(rollingBack(job, version)),
    };
  }

  /** As `Attempts.follow`. */
  follow(state: string, askedAt: number): void {
    this.attempts.follow(state, askedAt);
    this.dialog.attempts.follow(state, askedAt);
  }

  /** A refresh has found the job gone. If this page is deleting it, that is the order's answer, come early. */
  noteGone(): void {
    if (this.dialog.attempts.isBusy) this.onDeleted?.();
    this.close();
  }

  /** Takes the dialog and any notice off the page, and stops sending orders. */
  close(): void {
    for (const attempts of [this.attempts, this.dialog.attempts]) attempts.clear();
    this.attempts.element.remove();
    this.dialog.element.remove();
  }

  private async order(job: Status, verb: string): Promise<void> {
    await this.attempts.send({ method: "POST", path: `${pathOf(job)}/${verb}` });
    this.shell.refreshNow();
  }

  private askToDelete(job: Status): void {
    const leave = () => (location.hash = "");
    this.ask(deleting(job), leave);
    this.onDeleted = () => {
      this.shell.announce(`Deleted ${job.name}.`);
      leave();
    };
  }

  private ask(question: Question, onDone?: () => void): void {
    this.onDeleted = undefined;
    if (!this.attempts.isBusy) this.attempts.clear();
    this.dialog.ask(question, (news) => {
      this.shell.refreshNow();
      if (news === undefined) return;
      this.shell.announce(news);
      onDone?.();
    });
  }
}
