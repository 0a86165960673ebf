// A device's loop, within its worker.
import type { Channel } from "./channel.js";
import { kindOf, RedpollError } from "./errors.js";
import { SOURCE_THREW, type Outcome, type PageFunctions, type Run } from "./messages.js";
import { Handle } from "./native.js";
import { Records } from "./storage.js";
import { send } from "./transport.js";

// In the order of redpoll/runner.h.
const SEVERITIES = ["debug", "info", "warning", "error"] as const;
// A tab that has just been closed may hold the lock a little longer.
const LOCK_TIMEOUT_MS = 2000;
// The database of frozen weights, which all of this origin's devices and jobs share.
const BASES = "redpoll bases";

function sleep(milliseconds: number, stopping: AbortSignal): Promise<unknown> {
  const signal = AbortSignal.any([AbortSignal.timeout(milliseconds), stopping]);
  return new Promise((resolve) => (signal.aborted ? resolve(true) : (signal.onabort = resolve)));
}

async function drive(run: Run, page: Channel<PageFunctions>, stopping: AbortSignal): Promise<Outcome> {
  const [records, bases] = await Promise.all([Records.open(run.storage), Records.open(BASES)]);
  const recordsFor = (key: string) => (key.startsWith("base") ? bases : records);
  let mayTrain = true; // the module cannot wait for the page, which is therefore asked before each action
  const device = await Handle.create({
    read: (key) => recordsFor(key).read(key),
    write: (key, content) => recordsFor(key).write(key, content),
    mayTrain: () => mayTrain,
    step: (epoch, step, loss) => void page.call("tell", { type: "step", epoch, step, loss }),
    log: (severity, message) => void page.call("tell", { type: "log", severity: SEVERITIES[severity] ?? "error", message }),
  });
  device.call("open_device", run.settings);
  const checkServer = (url: string) => device.call("check_server", { url, allow_plain_http: Number(run.allowPlainHttp) });
  checkServer(run.server);
  for (let reported = run.earlier?.tasks ?? 0; ; ) {
    mayTrain = stopping.aborted || (await page.call("mayTrain"));
    if (stopping.aborted) device.call("stop");
    const action = device.call("next", { once: Number(run.once) });
    const { fields } = action;
    const { kind, task = "", reason = "" } = fields;
    const count = (name: "tasks" | "accepted" | "declined") => Number(fields[name]) + (run.earlier?.[name] ?? 0);
    const counts = { tasks: count("tasks"), accepted: count("accepted"), declined: count("declined") };
    // Its identity and its update are stored before the server hears of them.
    await records.flush();
    // The base in use is in memory, so the run can do without the room to keep it.
    await bases.flush().catch((error) => void page.call("tell", { type: "log", severity: "warning", message: `the base is not kept: ${error}` }));
    if (counts.tasks > reported) void page.call("tell", { type: "task_ended", tasks: counts.tasks, accepted: counts.accepted });
    reported = counts.tasks;
    if (kind === "request") {
      try {
        if (fields.origin) checkServer(fields.origin);
      } catch (refusal) {
        device.call("deliver", { message: String(refusal) });
        continue;
      }
      device.call("deliver", ...(await send(fields.origin ?? run.server, action, stopping)));
    } else if (kind === "work") {
      const examples = await page.call("examples", task, counts);
      // The page may have said so just before it was asked, and then waits for this worker to stop by itself.
      if (stopping.aborted) device.call("stop");
      const [form, inputs, labels] = examples === "failed" ? [{ failure: SOURCE_THREW }] : (examples ?? []);
      const model = device.call("work", form, inputs, labels);
      await records.flush();
      await page.call("worked", model.bytes);
    } else if (kind === "wait") {
      const milliseconds = Number(fields.wait_ms);
      void page.call("tell", { type: "waiting", reason, milliseconds });
      await sleep(milliseconds, stopping);
    } else {
      if (fields.error) throw new RedpollError(kindOf(Number(fields.error)), fields.message ?? "");
      return { finished: fields.finished === "1", retryAfterMs: Number(fields.retry_after_ms), reason, device: fields.device ?? "", ...counts };
    }
  }
}

export async function runDevice(run: Run, page: Channel<PageFunctions>, stopping: AbortSignal): Promise<Outcome> {
  if (!isSecureContext) throw new RedpollError("unsupported", "a device needs a page from https, or from localhost");
  // A browser takes seconds to end a busy worker, so the one that takes over waits as long as it must.
  const signal = run.earlier ? stopping : AbortSignal.timeout(LOCK_TIMEOUT_MS);
  try {
    return await navigator.locks.request(run.storage, { signal }, () => drive(run, page, stopping));
  } catch (error) {
    throw error === signal.reason ? new RedpollError("invalid", "this device is already running, perhaps in another tab") : error;
  }
}
