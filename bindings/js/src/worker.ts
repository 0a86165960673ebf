// The worker's entry: it holds one model, or runs one device.
import { Channel } from "./channel.js";
import type { DeviceEvent } from "./device.js";
import type { PackedExamples } from "./examples.js";
import type { Settings } from "./fields.js";
import { Handle } from "./native.js";
import { runDevice, type Run } from "./run.js";

export type PageFunctions = {
  tell(event: DeviceEvent): void;
  /** Nothing if there are none, and "failed" if the app's source threw. */
  examples(task: string): Promise<PackedExamples | "failed" | undefined>;
  /** The work is done, so the worker can hear again. */
  worked(model?: Uint8Array): void;
};

const stopping = new AbortController();
let model: Promise<Handle> | undefined;

const functions = {
  async onModel(name: string, settings: Settings, first?: Uint8Array, second?: Uint8Array) {
    model ??= Handle.create({ step: (epoch, step, loss) => void page.call("tell", { type: "step", epoch, step, loss }) });
    return (await model).call(name, settings, first, second);
  },
  run: (run: Run) => runDevice(run, page, stopping.signal),
  stop: () => stopping.abort(),
};

export type WorkerFunctions = typeof functions;

const page: Channel<PageFunctions> = new Channel(self, functions);
