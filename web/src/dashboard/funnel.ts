// The way from check-in to accepted update. docs/serve.md lists its events.
import { el, keyed, table, tableRow } from "../dom";
import { count } from "../format";
import type { Counts, Status } from "./api";

// Each stage, and then why devices did not get from it to the next.
const STAGES: [event: string, label: string, losses: Record<string, string>][] = [
  [
    "enrolled",
    "Enrolled",
    {
      unauthorized: "turned away as unauthorized",
      revoked: "turned away as revoked",
      origin_refused: "turned away for their page's origin",
      token_expired: "sent back for a fresh token",
      unknown_key: "waiting for their token's key",
      enrolment_rate: "enrolling too fast",
      enrolment_full: "no room to enrol",
      too_many_devices: "too many of one user",
      forgotten: "forgotten after being idle",
      malformed: "unreadable requests",
    },
  ],
  [
    "check_in",
    "Check-ins",
    {
      ineligible: "not eligible",
      round_full: "no free client slot",
      took_part: "already took part in the round",
      too_soon: "still resting",
      used: "reached their participation limit",
      paused: "job paused",
      job_over: "job over",
      task_again: "held a task already",
      evaluation_task: "asked to evaluate",
    },
  ],
  [
    "task",
    "Tasks",
    {
      declined_no_data: "declined: no data",
      declined_memory: "declined: too little memory",
      declined_disk: "declined: no room for the base",
      declined_unsupported: "declined: cannot run it",
      declined_failed: "declined: it failed",
      declined_diverged: "declined: training diverged",
      declined_out_of_range: "declined: out of the masked range",
      declined_refused: "declined: its update was refused",
      declined_no_change: "declined: result of zeros",
      declined_too_large: "declined: the upload is too large",
      declined_cut_off: "declined: the upload never arrives",
      declined_privacy_limit: "declined: at its limit of privacy",
      declined_unsigned: "declined: the job is unsigned",
      declined_expired_signature: "declined: the signature has expired",
      declined_foreign_signature: "declined: signed by another key",
      declined_altered: "declined: not as it was signed",
      no_room: "uploads put off for want of room",
      returned: "interrupted",
      expired: "missed the deadline",
      surplus: "round closed first",
      stale: "too stale",
      misshapen: "refused: does not fit",
      not_finite: "refused: diverged",
      out_of_range: "refused: out of range",
      outlier: "refused: outlier",
    },
  ],
  [
    "accepted",
    "Accepted updates",
    { repeated: "repeats, ignored", late: "late ones, ignored", weight_limited: "weight limited", spoiled_round: "rounds left out" },
  ],
  [
    "evaluation_accepted",
    "Scores from devices",
    {
      evaluation_declined: "declined or failed",
      evaluation_returned: "interrupted",
      evaluation_expired: "missed the deadline",
      evaluation_not_finite: "refused: not finite",
      evaluation_out_of_range: "refused: out of range",
      evaluation_misshapen: "refused: does not fit",
    },
  ],
];
const MAX_COHORTS = 6;

export function funnel(status: Status): HTMLElement {
  const cohorts = status.cohorts
    .filter(({ funnel }) => funnel.check_in)
    .sort((a, b) => (b.funnel.check_in ?? 0) - (a.funnel.check_in ?? 0))
    .slice(0, MAX_COHORTS);
  const columns: Counts[] = [status.funnel, ...cohorts.map(({ funnel }) => funnel)];
  const counts = (event: string) => columns.map((column) => (column[event] ? count(column[event]) : "–"));
  const loss = ([event, label]: [string, string]) => {
    const { device, detail } = status.complaints[event] ?? {};
    const latest = detail && el("p.note", `Latest${device ? `, on ${device}` : ""}: ${detail}`);
    return keyed(event, tableRow([el("div.loss", label, latest), ...counts(event)]));
  };
  const stages = STAGES.filter(([event]) => event !== "evaluation_accepted" || status.evaluation.devices > 0);
  const rows = stages.flatMap(([event, label, losses]) => [
    keyed(event, tableRow([label, ...counts(event)].map((cell) => el("strong", cell)))),
    ...Object.entries(losses).filter(([event]) => status.funnel[event]).map(loss),
  ]);
  const names = cohorts.map(({ platform, app_version }) => (app_version === "unknown" ? platform : `${platform} ${app_version}`));
  return table(["Since the job began", "All", ...names], rows);
}
