// What it took to reach a target, which the reader can change.
import { el, section, select, table } from "../dom";
import { count, inUnit, percent, sizeUnit, timeUnit, type Unit } from "../format";
import { numberAt, type Metric, type Round } from "../metrics";
import { evaluationOf, nameOf, roundOf, runsOf, scoredMetrics, traffic, virtualTime, type Group, type PageData, type Run } from "./runs";
import { ranked } from "./seeds";

/** As `round_at_target` of comparison.cpp does for the command's table. */
function roundAtTarget(run: Run, { key, lowerIsBetter }: Metric, value: number): Round | undefined {
  const own = evaluationOf(run);
  // Of its own target a run knows more: no single device's score may decide it.
  if (key.startsWith("device_") && own.target_metric === key && own.target === value) {
    return run.summary.reached_target ? run.rounds.at(-1) : undefined;
  }
  return run.rounds.find((round) => {
    const score = numberAt(round, key) ?? NaN;
    return lowerIsBetter ? score <= value : score >= value;
  });
}

function reachedBy(seeds: (Round | undefined)[]): HTMLElement {
  const reached = seeds.filter(Boolean).length;
  if (reached === seeds.length) return el("span", reached > 1 ? `all ${reached} seeds` : "yes");
  if (reached === 0) return el("span.spread", seeds.length > 1 ? `none of ${seeds.length} seeds` : "no");
  return el("span.partial", `only ${reached} of ${seeds.length} seeds`);
}

function caveats(groups: Group[], reached: (Round | undefined)[][]): string[] {
  const [runs, rounds] = [runsOf(groups), reached.flat()];
  return [
    reached.some((seeds) => seeds.includes(undefined) && seeds.some(Boolean)) &&
      "Where only some seeds reached it, the means leave out the others, and so flatter that row.",
    runs.some(({ summary }, index) => !rounds[index] && (summary.reached_target || summary.status !== "finished")) &&
      "Some runs ended early, at their job's own target or unfinished, and might have reached this one later.",
    runs.some((run) => run.lacks_scores) &&
      "Long runs are thinned here, so a target that you enter may show late. That of redpoll report --target is exact.",
  ].filter((sentence) => sentence !== false);
}

function results(groups: Group[], metric: Metric, value: number): HTMLElement[] {
  const reached = groups.map(({ runs }) => runs.map((run) => roundAtTarget(run, metric, value)));
  const federated = groups.map(({ baseline }) => baseline === "");
  const competes = reached.map((seeds, row) => federated[row] === true && seeds.every(Boolean));
  const column = (of: (round: Round) => number, unitFor?: (largest: number) => Unit) => {
    const numbers = reached.map((seeds, row) => seeds.flatMap((round) => (round && (of === roundOf || federated[row]) ? of(round) : [])));
    const unit = unitFor?.(Math.max(...numbers.flat()));
    return ranked(numbers, unit ? (value) => inUnit(value, unit) : count, true, competes);
  };
  const columns = [reached.map(reachedBy), column(roundOf), column(virtualTime, timeUnit), column(traffic, sizeUnit)];
  const rows = groups.map((group, row) => [nameOf(group, groups), ...columns.map((cells) => cells[row])]);
  return [table(["Run", "Reached", "Rounds", "Virtual time", "Traffic"], rows), ...caveats(groups, reached).map((one) => el("p.note", one))];
}

export function targetSection({ groups, target }: PageData): HTMLElement | undefined {
  const all = scoredMetrics(runsOf(groups));
  const first = all.find(({ key }) => key === target?.metric) ?? all[0];
  if (!first) return undefined;
  let metric = first;
  const scale = () => (metric.format === percent ? 100 : 1);
  // Without the rounding error of the scaling, so that 57% is 0.57.
  const tidy = (value: number) => Number(value.toPrecision(15));
  const input = Object.assign(document.createElement("input"), { type: "number", step: "any", ariaLabel: "Target" });
  const [sense, unit, answer] = [el("span"), el("span"), el("div")];
  const update = (value = tidy(input.valueAsNumber / scale())) => {
    sense.textContent = metric.lowerIsBetter ? "at most" : "at least";
    unit.textContent = scale() === 100 ? "%" : "";
    const hint = el("p.note", "Enter a value, to see the rounds, time and traffic that it took to get there.");
    answer.replaceChildren(...(Number.isNaN(value) ? [hint] : results(groups, metric, value)));
  };
  const choice = select("Metric of the target", all.map(({ title }) => title), all.indexOf(metric), (index) => {
    metric = all[index] ?? first;
    input.value = "";
    update();
  });
  input.addEventListener("input", () => update());
  const given = target?.metric === metric.key ? target.value : undefined;
  if (given !== undefined) input.value = String(tidy(given * scale()));
  update(given);
  answer.ariaLive = "polite";
  const note = "Up to the first round that was scored at the target. Traffic is uploads and downloads.";
  return section("To a target", note, el("div.card.wide", el("div.controls", choice, el("span.amount", sense, input, unit)), answer));
}
