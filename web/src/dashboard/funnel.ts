// The way from check-in to accepted update. docs/serve.md lists its events.
import { el, table } from "../dom";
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
    return [el("div.loss", label, detail && el("p.note", `Latest${device ? `, on ${device}` : ""}: ${detail}`)), ...counts(event)];
  };
  const rows = STAGES.flatMap(([event, label, losses]) => [
    [label, ...counts(event)].map((cell) => el("strong", cell)),
    ...Object.entries(losses).filter(([event]) => status.funnel[event]).map(loss),
  ]);
  const names = cohorts.map(({ platform, app_version }) => (app_version === "unknown" ? platform : `${platform} ${app_version}`));
  return table(["Since the job began", "All", ...names], rows);
}
