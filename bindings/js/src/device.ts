import { kindOf, RedpollError } from "./errors.js";
import { packExamples, type Examples, type Row } from "./examples.js";
import { bitsOf, prefixed, type Fields } from "./fields.js";
import { Model, type Step } from "./model.js";
import type { Run } from "./run.js";
import { Thread } from "./thread.js";

/** Asked once for each task. Rows need the label columns too. With nothing, the task is declined for want of data. */
export type DataSource = () => Examples | readonly Row[] | undefined | Promise<Examples | readonly Row[] | undefined>;

export type DeviceEvent =
  | Step
  | { type: "task_ended"; tasks: number; accepted: number }
  | { type: "waiting"; reason: string; milliseconds: number }
  | { type: "log"; severity: "debug" | "info" | "warning" | "error"; message: string };

export interface DeviceOptions {
  /** Such as "https://fl.example.org". The job must list this page's origin in `devices.origins`. */
  server: string;
  /** Take an http URL beyond loopback, where others can read the token and the updates. */
  allowPlainHttp?: boolean;
  job: string;
  data: DataSource;
  /** With it, the device takes evaluation tasks too. */
  heldOut?: DataSource;
  /** The job's enrolment token, or a JWT. */
  token?: string;
  /** By default the stored one, or else a random one. */
  id?: string;
  /** What it says of itself, beside `platform: "browser"`. */
  info?: Record<string, string>;
  /** For `model()`. It costs a copy of the model after each task. */
  keepsModel?: boolean;
  /** In bytes. A task that needs more is declined. */
  memoryCeiling?: number;
  /** These three hold whatever a job says; see docs/privacy.md. */
  unmaskerKey?: string;
  minThreshold?: number;
  maxClipNorm?: number;
  onEvent?: (event: DeviceEvent) => void;
}

export interface Outcome {
  /** False if `runOnce` is worth calling again, after `retryAfterMs`. */
  finished: boolean;
  retryAfterMs: number;
  /** Such as "finished" or "round_full". */
  reason: string;
  device: string;
  tasks: number;
  accepted: number;
  declined: number;
}

// As in redpoll/runner.h.
const [FINISHED, FAILED] = ["1", "3"];

function outcomeOf(fields: Fields): Outcome {
  if (fields.ending === FAILED) throw new RedpollError(kindOf(Number(fields.error)), fields.message ?? "");
  return {
    finished: fields.ending === FINISHED,
    retryAfterMs: Number(fields.wait_ms),
    reason: fields.reason ?? "",
    device: fields.device ?? "",
    tasks: Number(fields.tasks),
    accepted: Number(fields.accepted),
    declined: Number(fields.declined),
  };
}

/** It trains in a worker that lives as long as a run, and keeps its identity and unsent work in IndexedDB. */
export class Device {
  private latest?: Uint8Array;

  constructor(private readonly options: DeviceOptions) {}

  /** Until the job has no more for it. Once `signal` is aborted, it rejects with that signal's reason. */
  run(signal?: AbortSignal): Promise<Outcome> {
    return this.drive(false, signal);
  }

  /** Until one task has ended, or there is cause to wait. */
  runOnce(signal?: AbortSignal): Promise<Outcome> {
    return this.drive(true, signal);
  }

  /** The job's model as of the latest task, with this device's private layers. */
  async model(): Promise<Model> {
    if (!this.latest) throw new RedpollError("not_found", "there is no model before the first task, or without keepsModel");
    return Model.load(this.latest);
  }

  private async drive(once: boolean, signal?: AbortSignal): Promise<Outcome> {
    signal?.throwIfAborted();
    const run = this.describe(once);
    const { data, heldOut, onEvent } = this.options;
    let thrown: { error: unknown } | undefined;
    let isWorking = false;
    const thread = Thread.start({
      // Apart from the channel, so that a listener's own error is reported as any other of the page's.
      tell: (event) => queueMicrotask(() => onEvent?.(event)),
      examples: async (task) => {
        isWorking = true;
        try {
          const examples = await (task === "evaluate" ? heldOut : data)?.();
          return examples && packExamples(examples);
        } catch (error) {
          thrown = { error };
          return "failed";
        }
      },
      worked: (model) => {
        isWorking = false;
        this.latest = model ?? this.latest;
      },
    });
    // A worker at work cannot hear. Its task stays its own until the deadline, for the next run to take up.
    const stop = () => (isWorking ? thread.end(signal?.reason) : void thread.call("stop").catch(() => undefined));
    signal?.addEventListener("abort", stop);
    try {
      const fields = await thread.call("run", run);
      signal?.throwIfAborted();
      if (thrown) throw thrown.error;
      return outcomeOf(fields);
    } finally {
      signal?.removeEventListener("abort", stop);
      thread.end(undefined);
    }
  }

  private describe(once: boolean): Run {
    const { options } = this;
    const settings = {
      job: options.job,
      token: options.token,
      device: options.id,
      can_evaluate: options.heldOut ? 1 : 0,
      keeps_model: options.keepsModel ? 1 : 0,
      memory_ceiling: options.memoryCeiling,
      unmasker_key: options.unmaskerKey,
      min_threshold: options.minThreshold,
      max_clip_norm: bitsOf(options.maxClipNorm ?? 0),
      ...prefixed("info.", Object.entries({ platform: "browser", ...options.info })),
    };
    // A credential is for one server and one job alone.
    const storage = `redpoll ${JSON.stringify([options.server, options.job, options.id ?? ""])}`;
    return { server: options.server, allowPlainHttp: options.allowPlainHttp === true, storage, settings, once };
  }
}
