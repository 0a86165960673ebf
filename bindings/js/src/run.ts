// A device's loop, within its worker.
import type { Channel } from "./channel.js";
import { RedpollError } from "./errors.js";
import type { Fields, Settings } from "./fields.js";
import { Handle } from "./native.js";
import { Records } from "./storage.js";
import { send } from "./transport.js";
import type { PageFunctions } from "./worker.js";

export interface Run {
  server: string;
  allowPlainHttp: boolean;
  storage: string;
  settings: Settings;
  once: boolean;
}

// As in redpoll/runner.h.
const [REQUEST, WORK, WAIT, END] = ["0", "1", "2", "3"];
const SEVERITIES = ["debug", "info", "warning", "error"] as const;
// A tab that has just been closed may hold the lock a little longer.
const LOCK_PATIENCE_MS = 2000;

function sleep(milliseconds: number, stopping: AbortSignal): Promise<unknown> {
  const signal = AbortSignal.any([AbortSignal.timeout(milliseconds), stopping]);
  return new Promise((resolve) => (signal.aborted ? resolve(true) : (signal.onabort = resolve)));
}

async function work(device: Handle, task: string, { settings }: Run, page: Channel<PageFunctions>, stopping: AbortSignal): Promise<Uint8Array | undefined> {
  const examples = await page.call("examples", task);
  // The page may have said so just before it was asked, and then waits for this worker to stop by itself.
  if (stopping.aborted) device.call("stop");
  if (examples === "failed") device.call("work", { failure: "the data source threw" });
  else if (examples) device.call("work", ...examples);
  else device.call("work");
  try {
    return settings.keeps_model ? device.call("latest_model").bytes : undefined;
  } catch (error) {
    if (error instanceof RedpollError && error.kind === "not_found") return undefined;
    throw error;
  }
}

async function drive(run: Run, page: Channel<PageFunctions>, stopping: AbortSignal): Promise<Fields> {
  const records = await Records.open(run.storage);
  const device = await Handle.create({
    read: records.read,
    write: records.write,
    step: (epoch, step, loss) => void page.call("tell", { type: "step", epoch, step, loss }),
    log: (severity, message) => void page.call("tell", { type: "log", severity: SEVERITIES[severity] ?? "error", message }),
  });
  device.call("check_server", { url: run.server, allow_plain_http: run.allowPlainHttp ? 1 : 0 });
  device.call("open_device", run.settings);
  for (let tasks = 0; ; ) {
    if (stopping.aborted) device.call("stop");
    const action = device.call("next");
    const { kind, task = "", reason = "" } = action.fields;
    // Its identity and its update are stored before the server hears of them.
    await records.flush();
    if (Number(action.fields.tasks) > tasks) {
      tasks = Number(action.fields.tasks);
      void page.call("tell", { type: "task_ended", tasks, accepted: Number(action.fields.accepted) });
    }
    if (kind === END || (run.once && !stopping.aborted && (tasks > 0 || kind === WAIT))) return action.fields;
    if (kind === REQUEST) {
      device.call("deliver", ...(await send(run.server, action, stopping)));
    } else if (kind === WORK) {
      const model = await work(device, task, run, page, stopping);
      await records.flush();
      await page.call("worked", model);
    } else {
      const milliseconds = Number(action.fields.wait_ms);
      void page.call("tell", { type: "waiting", reason, milliseconds });
      await sleep(milliseconds, stopping);
    }
  }
}

/** Gives how things stand at its end. */
export async function runDevice(run: Run, page: Channel<PageFunctions>, stopping: AbortSignal): Promise<Fields> {
  if (!isSecureContext) throw new RedpollError("unsupported", "a device needs a page from https, or from localhost");
  const signal = AbortSignal.timeout(LOCK_PATIENCE_MS);
  try {
    return await navigator.locks.request(run.storage, { signal }, () => drive(run, page, stopping));
  } catch (error) {
    throw error === signal.reason ? new RedpollError("invalid", "this device is already running, perhaps in another tab") : error;
  }
}
