// A device in a federated job, as its page sees it.
import { RedpollError } from "./errors.js";
import { packExamples, type TrainingExamples } from "./examples.js";
import { checkForDevice } from "./features.js";
import type { Reply } from "./fields.js";
import { giveBack, type HeldTask } from "./leaving.js";
import { SOURCE_THREW, type DeviceEvent, type Outcome, type Run } from "./messages.js";
import { Model } from "./model.js";
import { packOptions } from "./options.js";
import { Thread } from "./thread.js";

/** Asked once for each task. Rows need the label columns too. With nothing, the task is declined for want of data. */
export type DataSource = () => TrainingExamples | undefined | Promise<TrainingExamples | undefined>;

/** An unknown name, or a value of the wrong type or range, makes a run fail before its first request. */
export interface DeviceOptions {
  /** Such as "https://fl.example.org". The job must list this page's origin in `devices.origins`. */
  server: string;
  /** Take an http URL beyond loopback, where others can read the token and the updates. */
  allowPlainHttp?: boolean;
  job: string;
  /** Needed to train, and not to `fetch`. */
  data?: DataSource;
  /** With it, the device takes evaluation tasks too. */
  heldOut?: DataSource;
  /** The job's enrolment token, or a JWT. For one that expires, a function that gives a fresh one. */
  token?: string | (() => string | Promise<string>);
  /** By default the stored one, or else a random one. */
  id?: string;
  /** What it says of itself, beside `platform: "browser"`. */
  info?: Record<string, string>;
  /** For `model()`. It costs a copy of the model after each task. */
  keepsModel?: boolean;
  /** In bytes. A task that needs more is declined. */
  memoryCeiling?: number;
  /** As in the other SDKs. It has no effect, since a step in a browser has one thread. */
  threads?: number;
  /** The most bytes of frozen weights that it keeps for later jobs; by default 500 MB. */
  baseBudget?: number;
  /** These three hold whatever a job says; see docs/privacy.md. */
  unmaskerKey?: string;
  minThreshold?: number;
  maxClipNorm?: number;
  /** The least noise multiplier, for one turn, that the unmasker must add. It needs `unmaskerKey`. */
  minNoise?: number;
  /** The most that it spends over all of this origin's jobs. It needs `delta`. */
  maxEpsilon?: number;
  /** Also that of the outcome's `epsilon`; by default 1e-6. */
  delta?: number;
  /** The most updates that it sends in one job. */
  maxTurns?: number;
  /** Public keys in hexadecimal, with commas between. It then takes only what one has signed; see docs/signing.md. */
  ownerKeys?: string;
  /** How long to wait for a job that is not there yet; by default a minute, and 0 for ever. */
  jobTimeoutMs?: number;
  /** How long to go on trying a server that is away; by default 0, which is for ever. */
  serverTimeoutMs?: number;
  /** Cuts the server's waits and the back-off short, for trials. */
  longestWaitMs?: number;
  /** The run fails once so many tasks in a row have; by default 1, and 0 for never. */
  failureLimit?: number;
  /**
   * The conditions, such as a page that is idle; asked before each request and after steps, at most every 10 ms.
   * While it is false the device waits. A task in training is given back. If it throws, so does the run.
   */
  mayTrain?: () => boolean | Promise<boolean>;
  onEvent?: (event: DeviceEvent) => void;
}

/** A model that a job has published, joined with the device's private layers. Close the `model` after use. */
export interface Published {
  model: Model;
  version: number;
  jobId: string;
  /** It is another than the one that the device had. */
  isNew: boolean;
  /** Why the fetch failed, so that this is the kept model. */
  error?: RedpollError;
}

// The options that stay on the page.
const OWN_OPTIONS = { server: "string", allowPlainHttp: "boolean", data: "function", heldOut: "function", mayTrain: "function", onEvent: "function" } as const;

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

  /** The job's model as of the latest task, or its final version once a run has seen it finish, with this device's private layers. */
  async model(): Promise<Model> {
    if (!this.latest) throw new RedpollError("not_found", "there is no model before the first task, or without keepsModel");
    return Model.load(this.latest);
  }

  /**
   * The job's published model, if there is one. It does not train, and may be called during a run. If it fails, it gives
   * the kept model with the cause, and rejects only without one.
   */
  async fetch(signal?: AbortSignal): Promise<Published | undefined> {
    try {
      return await this.published("fetch", signal);
    } catch (error) {
      signal?.throwIfAborted();
      const kept = await this.kept();
      if (kept && error instanceof RedpollError) return { ...kept, error };
      kept?.model.close();
      throw error;
    }
  }

  /** The published model that was fetched last. It makes no request. */
  kept(): Promise<Published | undefined> {
    return this.published("kept");
  }

  private async published(published: Run["published"], signal?: AbortSignal): Promise<Published | undefined> {
    let got: Reply | undefined;
    const { reason } = await this.driveWorker(this.runOf(false, published), (model) => (got = model), signal);
    if (!got) return undefined;
    const { version, job_id: jobId = "" } = got.fields;
    return { model: await Model.load(got.bytes), version: Number(version), jobId, isNew: reason === "new" };
  }

  private async drive(once: boolean, signal?: AbortSignal): Promise<Outcome> {
    return this.driveWorker(this.runOf(once), (model) => (this.latest = model.bytes), signal);
  }

  private runOf(once: boolean, published?: Run["published"]): Run {
    const { options } = this;
    const renews = typeof options.token === "function";
    const packed = packOptions(options, renews ? { ...OWN_OPTIONS, token: "function" } : OWN_OPTIONS);
    const settings = { ...packed, platform: "browser", can_evaluate: options.heldOut ? 1 : 0, only_fetches: published ? 1 : 0, renews_token: Number(renews) };
    if (!options.data && !published) throw new RedpollError("invalid", "a device needs the option data");
    checkForDevice();
    // A credential is for one server and one job alone.
    const storage = `redpoll ${JSON.stringify([options.server, options.job, options.id ?? ""])}`;
    const spend = `redpoll spend ${JSON.stringify(options.id ?? "")}`;
    return { server: options.server, allowPlainHttp: options.allowPlainHttp === true, storage, spend, settings, once, published };
  }

  // A worker in training cannot hear, and so can only be ended. The page then gives its task back.
  private async driveWorker(run: Run, keep: (model: Reply) => void, given?: AbortSignal): Promise<Outcome> {
    given?.throwIfAborted();
    const { options } = this;
    const failing = new AbortController(); // with the reason of `given`, or the error if `mayTrain` throws
    const { signal } = failing;
    let thrown: { error: unknown } | undefined; // by the data source
    let counts = run.earlier ?? { tasks: 0, accepted: 0, declined: 0 };
    let held: HeldTask | undefined;
    let isAtWork = false;
    let interruption: Promise<unknown> | undefined; // once the worker was ended; another may follow when it resolves

    const interrupt = (until?: Promise<unknown>) => {
      interruption ??= Promise.all([held && giveBack(held), until]);
      thread.end(undefined);
    };
    // The browser may keep the page that was left, and show it again.
    const leave = () => interrupt(new Promise((resolve) => addEventListener("pageshow", resolve, { once: true })));
    const mayTrain = async () => {
      try {
        return !options.mayTrain || Boolean(await options.mayTrain());
      } catch (error) {
        failing.abort(error);
        return false;
      }
    };
    const checkConditions = async () => {
      if (!(await mayTrain()) && isAtWork) interrupt();
    };
    // Apart from the channel, so that a listener's own error is reported as any other of the page's.
    const tell = (event: DeviceEvent) => queueMicrotask(() => options.onEvent?.(event));
    const thread = Thread.start({
      mayTrain,
      tell,
      steps: (steps) => {
        steps.forEach(tell);
        void checkConditions();
      },
      progress: (...state) => {
        [counts, held] = state;
        isAtWork = false;
      },
      examples: async (task) => {
        isAtWork = true;
        try {
          const examples = await (task === "evaluate" ? options.heldOut?.() : options.data?.());
          return examples && packExamples(examples);
        } catch (error) {
          thrown = { error };
          return "failed";
        }
      },
      token: async () => {
        try {
          const token: unknown = typeof options.token === "function" ? await options.token() : options.token;
          return typeof token === "string" ? token : { failure: `it is ${typeof token}, and no string`, is_offline: 0 };
        } catch (error) {
          return { failure: String(error), is_offline: Number(!navigator.onLine) };
        }
      },
      worked: (model) => {
        if (model.bytes.length > 0) keep(model);
      },
    });
    const stop = () => (isAtWork ? interrupt() : void thread.call("stop").catch(() => undefined));
    const ended = new AbortController();
    signal.addEventListener("abort", stop, { signal: ended.signal });
    given?.addEventListener("abort", () => failing.abort(given.reason), { signal: ended.signal });
    addEventListener("pagehide", leave, { signal: ended.signal });
    try {
      const outcome = await thread.call("run", run);
      signal.throwIfAborted();
      return outcome;
    } catch (error) {
      await interruption;
      signal.throwIfAborted();
      if (interruption) return this.driveWorker({ ...run, earlier: counts }, keep, given);
      // Below the failure limit the runner goes on after the source has thrown, and may end for another cause.
      throw thrown && error instanceof RedpollError && error.message.includes(SOURCE_THREW) ? thrown.error : error;
    } finally {
      ended.abort();
      thread.end(undefined);
    }
  }
}
