// The tables that compare groups: their scores, their costs and their jobs' keys.
import { el, section, table, type Child } from "../dom";
import { count, size, span, type Format } from "../format";
import { intervalText, mechanismOf, numberAt, privacyTile, type Round } from "../metrics";
import { givenKeys } from "./parts";
import { finalScore, nameOf, runsOf, scoredMetrics, type Group, type Run } from "./runs";
import { cell, ranked } from "./seeds";

function byGroup(groups: Group[], columns: [title: string, cells: Child[]][]): HTMLElement {
  const rows = groups.map((group, row) => [nameOf(group, groups), ...columns.map(([, cells]) => cells[row])]);
  return el("div.card.wide", table(["Run", ...columns.map(([title]) => title)], rows));
}

export function scoresSection(groups: Group[]): HTMLElement | undefined {
  const federated = groups.map(({ baseline }) => baseline === "");
  const columns = scoredMetrics(runsOf(groups)).map(({ key, title, format, lowerIsBetter }): [string, Child[]] => {
    const scores = groups.map(({ runs }) => runs.map((run) => finalScore(run, key)));
    const withInterval = (score: Child, row: number) => {
      const [run, another] = groups[row]?.runs ?? [];
      const interval = !another && intervalText(run?.rounds.at(-1) ?? {}, key, format);
      return interval ? el("span.score", score, el("span.spread", ` ${interval}`)) : score;
    };
    return [title, ranked(scores, format, lowerIsBetter ?? false, federated).map(withInterval)];
  });
  if (columns.length === 0) return undefined;
  const unfinished = groups.map(({ runs }) => {
    const early = runs.filter(({ summary }) => summary.error).length;
    return early > 0 && el("span.partial", runs.length > 1 ? `${early} of ${runs.length} seeds` : "yes");
  });
  if (unfinished.some(Boolean)) columns.unshift(["Unfinished", unfinished]);
  const note = [
    "Of each run's last round.",
    groups.some(({ runs }) => runs.length > 1) && "The mean over seeds, ± their standard deviation.",
    federated.filter(Boolean).length > 1 && "The best federated result is bold.",
  ];
  return section("Final scores", note.filter(Boolean).join(" "), byGroup(groups, columns));
}

export function outcome(summary: Round): string {
  if (summary.status !== "finished" || typeof summary.reached_target !== "boolean") return String(summary.status);
  return summary.reached_target ? "reached its target" : "missed its target";
}

// Such as "finished", or "2 finished, 1 failed".
function tally(words: string[]): string {
  const kinds = [...new Set(words)];
  return kinds.map((kind) => (kinds.length > 1 ? `${words.filter((word) => word === kind).length} ${kind}` : kind)).join(", ");
}

export function costsSection(groups: Group[]): HTMLElement {
  const numbers = (key: string, format: Format) =>
    groups.map(({ runs, baseline }) => (baseline && key !== "rounds" ? "–" : cell(runs.map(({ summary }) => numberAt(summary, key)), format)));
  const words = (of: (summary: Round) => string) => groups.map(({ runs }) => tally(runs.map(({ summary }) => of(summary))));
  const mechanisms = words(mechanismOf);
  const columns: [string, Child[]][] = [
    ["Seeds", groups.map(({ runs }) => count(runs.length))],
    ["Rounds", numbers("rounds", count)],
    ["Updates", numbers("updates", count)],
    ["Virtual time", numbers("virtual_seconds", span)],
    ["Up", numbers("bytes_up", size)],
    ["Down", numbers("bytes_down", size)],
    ["Privacy", words((summary) => privacyTile(summary)[0]?.[1] ?? "none")],
    ...(mechanisms.some(Boolean) ? [["Mechanism", mechanisms.map((one) => one || "–")] as [string, Child[]]] : []),
    ["Outcome", words(outcome)],
  ];
  return section("The whole runs", "Virtual time is how long the fleet would have taken.", byGroup(groups, columns));
}

const setting = (run: Run, key: string) => String(run.details?.settings?.[key] ?? "not recorded");

export function keysSection(groups: Group[]): HTMLElement {
  const runs = runsOf(groups);
  const given = new Map(runs.map((run) => [run, givenKeys(run.details)]));
  const isGiven = (key: string, among: Run[]) => among.some((run) => given.get(run)?.has(key));
  const values = (key: string, among: Run[]) => [...new Set(among.map((run) => setting(run, key)))];
  const keys = [...new Set(runs.flatMap(({ details }) => Object.keys(details?.settings ?? {})))];
  const differing = keys.filter((key) => values(key, runs).length > 1);
  const shared = keys.filter((key) => !differing.includes(key));
  const column = (key: string): [string, Child[]] => [
    key,
    groups.map((group) => el(isGiven(key, group.runs) ? "span" : "span.default", values(key, group.runs).join(", "))),
  ];
  const list = (names: string[]) => table(["Key", "Value"], names.map((key) => [key, values(key, runs).join()]));
  const rest = shared.filter((key) => !isGiven(key, runs) && !/^(off|no effect|not set)$/.test(values(key, runs).join()));
  const defaults = rest.length > 0 && el("details", el("summary", "Defaults"), list(rest));
  // First what was varied, then what follows from it, and last what only sets the baselines apart.
  const federated = runsOf(groups.filter(({ baseline }) => baseline === ""));
  const rank = (key: string) => (values(key, federated).length < 2 ? 2 : isGiven(key, federated) ? 0 : 1);
  differing.sort((a, b) => rank(a) - rank(b));
  return section(
    runs.length > 1 ? "The jobs" : "The job",
    differing.length > 0 ? "First the keys that differ, with defaults in italics. Then those that all runs share." : "",
    differing.length > 0 && el("div.text.differing", byGroup(groups, differing.map(column))),
    el("div.card.text.shared", list(shared.filter((key) => isGiven(key, runs))), defaults),
  );
}
