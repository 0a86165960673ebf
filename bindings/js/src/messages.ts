// What a page and its worker say to each other.
import type { PackedExamples } from "./examples.js";
import type { Reply, Settings } from "./fields.js";
import type { HeldTask } from "./leaving.js";

/** `epoch` and `step` count from 0. */
export interface Step {
  type: "step";
  epoch: number;
  step: number;
  loss: number;
}

export type DeviceEvent =
  | Step
  | { type: "task_ended"; tasks: number; accepted: number }
  | { type: "waiting"; reason: string; milliseconds: number }
  | { type: "log"; severity: "debug" | "info" | "warning" | "error"; message: string };

/** Of the tasks of one run. */
export interface Counts {
  tasks: number;
  accepted: number;
  declined: number;
}

export interface Outcome extends Counts {
  /** False if `runOnce` is worth calling again, after `retryAfterMs`. */
  finished: boolean;
  retryAfterMs: number;
  /** Such as "finished" or "round_full". */
  reason: string;
  device: string;
  /** What it has spent on private jobs in all its runs. Infinite if that count is lost. */
  epsilon: number;
  /** The updates that it has counted in those runs. */
  turns: number;
}

export interface Run {
  server: string;
  allowPlainHttp: boolean;
  /** The name of its database and its lock. */
  storage: string;
  /** The same for its count of what it has spent, which all its jobs share. */
  spend: string;
  settings: Settings;
  once: boolean;
  /** It does not train, but gets the published model: from the server, or only the kept one. */
  published?: "fetch" | "kept";
  /** The counts so far, if this worker takes the run over from one that was ended. */
  earlier?: Counts;
}

/** The message with which a task fails if the app's data source throws. */
export const SOURCE_THREW = "the data source threw";

export type PageFunctions = {
  tell(event: Exclude<DeviceEvent, Step>): void;
  steps(steps: Step[]): void;
  mayTrain(): Promise<boolean>;
  /** How the run stands, for a page that may have to end the worker. `held` is a task that has no result yet. */
  progress(counts: Counts, held?: HeldTask): void;
  /** Work begins. It gives nothing if there are no examples, and "failed" if the app's source threw. */
  examples(task: string): Promise<PackedExamples | "failed" | undefined>;
  /** A fresh one from the app, or why there is none. */
  token(): Promise<string | { failure: string; is_offline: number }>;
  /** The work is done and stored. The model's file is empty unless one is kept. It also follows the end. */
  worked(model: Reply): void;
};

export type WorkerFunctions = {
  onModel(name: string, settings: Settings, first?: Uint8Array, second?: Uint8Array): Promise<Reply>;
  onStore(name: string, settings: Settings, first?: Uint8Array, second?: Uint8Array): Promise<Reply>;
  run(run: Run): Promise<Outcome>;
  stop(): void;
};
