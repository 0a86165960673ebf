// What the page asks before it gives an order, and what it says that the order will do.
import { el } from "../dom";
import { count, percent } from "../format";
import type { Status } from "./api";
import type { Question } from "./dialog";

export const pathOf = ({ id }: Status) => `/jobs/${id}`;

function input(type: string, properties: Record<string, string | boolean>): HTMLInputElement {
  return Object.assign(el("input") as HTMLInputElement, { type, ...properties });
}

export function cancelling(job: Status): Question {
  return {
    title: `Cancel ${job.name}?`,
    effects: ["The job ends for good, and cannot be resumed. Devices are told to stop, and the open round's updates are dropped.", "Its versions can still be downloaded."],
    verb: "Cancel the job",
    isDestructive: true,
    answer: () => ({ order: { method: "POST", path: `${pathOf(job)}/cancel` }, news: `Cancelled ${job.name}.` }),
  };
}

export function deleting(job: Status): Question {
  const { version, candidate } = job.published;
  return {
    title: `Delete ${job.name}?`,
    effects: [
      "All its versions, its history and its devices' enrolments are removed from the server. This cannot be undone, so first download any version that you want.",
      (version !== null || candidate !== null) && "Devices can then no longer fetch its published model. Those that have it keep it.",
    ],
    verb: "Delete the job",
    isDestructive: true,
    answer: () => ({ order: { method: "DELETE", path: pathOf(job) }, news: `Deleted ${job.name}.` }),
  };
}

export function rollingBack(job: Status, version: number): Question {
  return {
    title: `Roll back to version ${count(version)}?`,
    effects: [
      `The weights of version ${count(version)} become a new version, and what has been learned since is left behind.`,
      job.status === "finished"
        ? "The job stays finished, with that as its final version."
        : "Training goes on from there: the server optimiser's state is reset, open tasks are ended, and the open round's updates are dropped.",
      "A version that you have published stays published.",
      job.privacy !== null && "The privacy that has been spent stays spent.",
    ],
    verb: "Roll back",
    isDestructive: true,
    answer: () => ({ order: { method: "POST", path: `${pathOf(job)}/rollback`, body: { version } }, news: `Rolled back to version ${count(version)}.` }),
  };
}

function whatIsPublished({ published: { version, candidate } }: Status): string {
  const offer = candidate ? ` Version ${count(candidate.version)} is offered to ${percent(candidate.share)} of devices, and publishing ends that offer.` : "";
  return (version === null ? "So far, none is published to all." : `Now, version ${count(version)} is published to all.`) + offer;
}

export function publishing(job: Status, version: number): Question {
  const radio = (checked = false) => input("radio", { name: "audience", checked });
  const [toAll, toShare, toNone] = [radio(true), radio(), radio()];
  const share = input("number", { value: "10", min: "0.001", max: "100", step: "any", ariaLabel: "Percent of devices", disabled: true, required: true });
  const isPublished = version === job.published.version || version === job.published.candidate?.version;
  const choice = el(
    "fieldset.choice",
    el("legend", "Who gets it"),
    el("label", toAll, "All devices"),
    el("div", el("label", toShare, "A share of them:"), share, "%"),
    isPublished && el("label", toNone, "None: withdraw it"),
    el("p.note", "A device that is in a share stays in it as the share grows. The others get the last other version that was published to all."),
  );
  choice.onchange = () => (share.disabled = !toShare.checked);
  return {
    title: `Publish version ${count(version)}?`,
    effects: ["Apps that fetch this job's published model will use this version.", whatIsPublished(job)],
    fields: [choice],
    get verb() {
      return toNone.checked ? "Withdraw" : "Publish";
    },
    answer() {
      // Dividing by 100 would turn 1.1 into 0.011000000000000001.
      const fraction = toShare.checked ? Number((share.valueAsNumber / 100).toPrecision(12)) : Number(toAll.checked);
      const audience = fraction === 1 ? "all" : `${percent(fraction)} of`;
      const news = toNone.checked ? `Withdrew version ${count(version)}.` : `Published version ${count(version)} to ${audience} devices.`;
      return { order: { method: "POST", path: `${pathOf(job)}/publish`, body: { version, share: fraction } }, news };
    },
  };
}

export function extending(job: Status): Question {
  const more = input("number", { value: String(Math.max(1, Math.ceil(job.rounds / 2))), min: "1", step: "1", required: true });
  return {
    title: `Add rounds to ${job.name}?`,
    effects: [`The job runs again from version ${count(job.version)}.`, job.privacy !== null && "It still cannot pass its privacy budget."],
    fields: [el("label.field", "More rounds", more)],
    verb: "Add rounds",
    answer() {
      const rounds = job.rounds + more.valueAsNumber;
      return { order: { method: "POST", path: `${pathOf(job)}/settings`, body: { changes: [`federation.rounds=${rounds}`] } }, news: `The job now has ${count(rounds)} rounds.` };
    },
  };
}
