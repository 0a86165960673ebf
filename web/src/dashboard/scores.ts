// Which of a job's metrics stand for it, and their latest values.
import { count, decimal, shown } from "../format";
import { intervalText, metrics, numberAt, onDevices, type Metric } from "../metrics";
import type { Summary } from "./api";

// The plainest measure of a language model, a regression and a classifier.
const PLAINEST = ["perplexity", "mean_absolute_error", "accuracy"];
const MAX_CUSTOM = 2;
const DEVICE = "device_";

export const withoutSource = (key: string) => (key.startsWith(DEVICE) ? key.slice(DEVICE.length) : key);
export const isOnDevices = ({ key }: Metric) => key.startsWith(DEVICE);

/** The job's custom metrics, and the built-in ones. */
export function metricsOf({ evaluation }: Summary): Metric[] {
  return [...evaluation.metrics.map((key) => ({ key, title: key, format: decimal })), ...metrics(evaluation.top_k)];
}

export function latestValue(job: Summary, metric: Metric): number | undefined {
  return numberAt((isOnDevices(metric) ? job.device_score : job.metrics) ?? {}, withoutSource(metric.key));
}

/** Those by which the job stops and picks its best version come first. The first is its own metric. */
export function leadingMetrics(job: Summary): Metric[] {
  const all = [...metricsOf(job), ...metrics(job.evaluation.top_k).map(onDevices)];
  const scored = (keys: (string | null)[]) =>
    keys.flatMap((key) => all.filter((metric) => metric.key === key && latestValue(job, metric) !== undefined));
  const chosen = [job.evaluation.target_metric, job.best_metric];
  const central = scored([...job.evaluation.metrics.slice(0, MAX_CUSTOM), scored(PLAINEST)[0]?.key ?? null, "loss"]);
  const devices = scored([...chosen, ...PLAINEST, "loss"].map((key) => key && DEVICE + withoutSource(key)));
  const deviceLoss = central.length > 0 ? [] : scored([`${DEVICE}loss`]);
  return [...new Set([...scored(chosen), ...central, ...devices.slice(0, 1), ...deviceLoss])];
}

export function scoreTiles(job: Summary): [label: string, value: string, note: string][] {
  const { device_score: onDevice, evaluation } = job;
  const devices = (number: number) => `${count(number)} ${number === 1 ? "device" : "devices"}`;
  const rounds = (number: unknown) => `${shown(number, count)} ${number === 1 ? "round" : "rounds"}`;
  const entries = leadingMetrics(job).map((metric): [string, string, string] => {
    const source = isOnDevices(metric) && onDevice ? `${count(onDevice.version)}, ${devices(onDevice.devices)}` : shown(job.scored_version, count);
    const interval = isOnDevices(metric) && onDevice && intervalText(onDevice, withoutSource(metric.key), metric.format);
    const note = interval ? `${interval}, in ${rounds(onDevice.rounds)} to version ${count(onDevice.version)}` : `version ${source}`;
    return [metric.title, shown(latestValue(job, metric), metric.format), note];
  });
  if (entries.length === 0 && !(job.privacy && evaluation.devices > 0)) entries.push(["Loss", shown(job.train_loss, decimal), "in training"]);
  if (evaluation.devices > 0 && !onDevice) entries.push(["Score on devices", "–", job.privacy ? "none is due yet" : "needs devices with held-out data"]);
  if (onDevice?.rounds && onDevice.loss === null) entries.push(["Score on devices", "–", "too few devices with held-out data to tell from the noise"]);
  return entries;
}
