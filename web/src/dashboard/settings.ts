// The keys of a job that can change while it runs.
import { el, keyed } from "../dom";
import type { Setting, Status } from "./api";
import type { Question } from "./dialog";
import { pathOf } from "./questions";

// As TOML has it.
function literal(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const entries = Object.entries(value).map(([key, inner]) => `${/^[\w-]+$/.test(key) ? key : JSON.stringify(key)} = ${literal(inner)}`);
  return `{${entries.join(", ")}}`;
}

// As `--set` takes it.
const written = (value: unknown) => (value === null ? "" : typeof value === "string" ? value : literal(value));

// The tables of a job file, those that operators change most first.
const TABLES: Record<string, string | undefined> = {
  local: "Training on each device",
  federation: "Rounds",
  evaluation: "Scoring",
  devices: "Who may take part",
  robustness: "Faulty updates",
};

// A heading for each table, and after it what `body` makes of its keys.
function byTable(settings: Setting[], body: (some: Setting[]) => HTMLElement): HTMLElement[] {
  const tableOf = ({ key }: Setting) => key.slice(0, key.indexOf("."));
  const isRate = ({ key }: Setting) => Number(key === "local.learning_rate");
  return [...new Set([...Object.keys(TABLES), ...settings.map(tableOf)])].flatMap((table) => {
    const some = settings.filter((one) => tableOf(one) === table).sort((a, b) => isRate(b) - isRate(a));
    return some.length > 0 ? [keyed(table, el("div.table", el("h3", TABLES[table] ?? table), body(some)))] : [];
  });
}

export function settingList(settings: Setting[]): HTMLElement[] {
  const entry = ({ key, value, pending, waits }: Setting) => {
    const next = waits && el("span.pending", ` → ${written(pending) || "–"} after the open round`);
    return keyed(key, el("div", el("dt", el("code", key)), el("dd", written(value) || "–", next)));
  };
  return byTable(settings, (some) => el("dl.settings", ...some.map(entry)));
}

/** Only what is edited is sent, so it cannot undo what another operator changes meanwhile. */
export function changing(job: Status, settings: Setting[]): Question {
  const fields: HTMLInputElement[] = [];
  const isEdited = (field: HTMLInputElement) => field.value.trim() !== field.defaultValue;
  const labelled = ({ key, value, pending, waits }: Setting) => {
    const properties = { name: key, defaultValue: written(waits ? pending : value), autocomplete: "off", autocapitalize: "off", spellcheck: false };
    const field = Object.assign(el("input"), properties) as HTMLInputElement;
    field.oninput = () => field.classList.toggle("edited", isEdited(field));
    fields.push(field);
    return el("label.field", el("code", key), field);
  };
  // The server lists only the keys that have an effect now, and another schedule or optimiser may need more.
  const further = Object.assign(el("textarea"), { rows: 2, placeholder: "local.decay_rounds=50", autocapitalize: "off", spellcheck: false }) as HTMLTextAreaElement;
  return {
    title: `Change the settings of ${job.name}`,
    effects: ["Write each value as in the job file, or clear it for its default. A change to how updates are made or summed waits for the open round to end."],
    fields: [
      ...byTable(settings, (some) => el("div.fields", ...some.map(labelled))),
      el("div.table", el("h3", "Further keys"), el("label.field", "Any that a new choice needs, a KEY=VALUE on each line", further)),
    ],
    verb: "Save changes",
    answer() {
      // A table would be merged with the present one, so that one is cleared first.
      const changes = fields.filter(isEdited).flatMap(({ name, value }) => [...(value.trim().startsWith("{") ? [`${name}=`] : []), `${name}=${value.trim()}`]);
      changes.push(...further.value.split("\n").filter((line) => line.trim()));
      if (changes.length === 0) return "Nothing has been edited.";
      const news = "Saved the changes.";
      return { order: { method: "POST", path: `${pathOf(job)}/settings`, body: { changes } }, news };
    },
  };
}
