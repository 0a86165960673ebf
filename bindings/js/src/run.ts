// A device's loop, within its worker.
import type { Channel } from "./channel.js";
import { kindOf, RedpollError } from "./errors.js";
import { offeredTask, type HeldTask } from "./leaving.js";
import { SOURCE_THREW, type Outcome, type PageFunctions, type Run } from "./messages.js";
import { Handle } from "./native.js";
import { Records } from "./storage.js";
import { send } from "./transport.js";

// In the order of redpoll/runner.h.
const SEVERITIES = ["debug", "info", "warning", "error"] as const;
// A tab that has just been closed or reloaded may hold the lock a little longer: Chromium gives a busy worker 2 s.
const LOCK_TIMEOUT_MS = 5000;
const TOKEN_TIMEOUT_MS = 60_000;
// The database of frozen weights, which all of this origin's devices and jobs share.
const BASES = "redpoll bases";

function sleep(milliseconds: number, stopping: AbortSignal): Promise<unknown> {
  return new Promise((resolve) => {
    stopping.onabort = resolve;
    setTimeout(resolve, stopping.aborted ? 0 : milliseconds);
  });
}

const publishedOf = (run: Run) => `${run.storage} published`;

// A device that trains and one that fetches may start together, and must get the same identity.
async function open(run: Run, page: Channel<PageFunctions>, mayTrain: () => boolean) {
  const [records, bases, published] = await Promise.all([Records.open(run.storage), Records.open(BASES), run.published && Records.open(publishedOf(run))]);
  const spend = await Records.open(run.spend);
  const recordsFor = (key: string) => (key.startsWith("base") ? bases : key.startsWith("spend") ? spend : (key.startsWith("published") && published) || records);
  const device = await Handle.create({
    read: (key) => recordsFor(key).read(key),
    write: (key, content) => recordsFor(key).write(key, content),
    mayTrain,
    steps: (steps) => void page.call("steps", steps),
    log: (severity, message) => void page.call("tell", { type: "log", severity: SEVERITIES[severity] ?? "error", message }),
  });
  await spend.share(() => device.call("open_device", run.settings));
  await records.flush();
  return { device, records, bases, published, spend };
}

async function drive(run: Run, page: Channel<PageFunctions>, stopping: AbortSignal): Promise<Outcome> {
  let mayTrain = true; // the module cannot wait for the page, which is therefore asked before each action
  const { device, records, bases, published, spend } = await navigator.locks.request(`${run.storage} identity`, () => open(run, page, () => mayTrain));
  if (run.published === "kept") {
    await page.call("worked", device.call("device_model"));
    return { finished: true, retryAfterMs: 0, reason: "kept", device: "", tasks: 0, accepted: 0, declined: 0, epsilon: 0, turns: 0 };
  }
  const checkServer = (url: string) => device.call("check_server", { url, allow_plain_http: Number(run.allowPlainHttp) });
  checkServer(run.server);
  let held: HeldTask | undefined;
  for (let reported = run.earlier?.tasks ?? 0; ; ) {
    mayTrain = stopping.aborted || Boolean(run.published) || (await page.call("mayTrain"));
    if (stopping.aborted) device.call("stop");
    const action = await spend.share(() => device.call("next", { once: Number(run.once) }));
    const { fields } = action;
    const { kind, task = "", reason = "" } = fields;
    const count = (name: "tasks" | "accepted" | "declined") => Number(fields[name]) + (run.earlier?.[name] ?? 0);
    const counts = { tasks: count("tasks"), accepted: count("accepted"), declined: count("declined") };
    if (counts.tasks > reported) held = undefined;
    // Its identity and its update are stored before the server hears of them.
    await records.flush();
    // A published model replaces the kept one only once its base is stored.
    if (published) await bases.flush().then(() => published.flush());
    // The base in use is in memory, so the run can do without the room to keep it.
    await bases.flush().catch((error) => void page.call("tell", { type: "log", severity: "warning", message: `the base is not kept: ${error}` }));
    if (counts.tasks > reported) void page.call("tell", { type: "task_ended", tasks: counts.tasks, accepted: counts.accepted });
    reported = counts.tasks;
    void page.call("progress", counts, held);
    if (kind === "request") {
      try {
        if (fields.origin) checkServer(fields.origin);
      } catch (refusal) {
        device.call("deliver", { message: String(refusal) });
        continue;
      }
      const server = (fields.origin ?? run.server).replace(/\/+$/, "");
      const answer = await send(server, action, stopping);
      const offered = fields.origin ? undefined : offeredTask(server, fields, ...answer);
      if (offered) void page.call("progress", counts, (held = offered));
      await spend.share(() => device.call("deliver", ...answer));
    } else if (kind === "work" && task === "@token") {
      const silence = sleep(TOKEN_TIMEOUT_MS, stopping).then(() => ({ failure: "it did not answer", is_offline: 1 }));
      const token = await Promise.race([page.call("token"), silence]);
      if (stopping.aborted) device.call("stop");
      if (typeof token === "string") device.call("work", {}, new TextEncoder().encode(token));
      else device.call("work", token);
    } else if (kind === "work") {
      const examples = await page.call("examples", task);
      // The page may have said so just before it was asked, and then waits for this worker to stop by itself.
      if (stopping.aborted) device.call("stop");
      const [form, inputs, labels] = examples === "failed" ? [{ failure: SOURCE_THREW }] : (examples ?? []);
      const model = device.call("work", form, inputs, labels);
      // The page hears first, so that it never gives back a task whose result is stored.
      await page.call("progress", counts, (held = undefined));
      await records.flush();
      await page.call("worked", model);
    } else if (kind === "wait") {
      const milliseconds = Number(fields.wait_ms);
      void page.call("tell", { type: "waiting", reason, milliseconds });
      await sleep(milliseconds, stopping);
    } else {
      if (fields.error) throw new RedpollError(kindOf(Number(fields.error)), fields.message ?? "");
      if (fields.finished === "1") await page.call("worked", device.call("device_model"));
      const spent = { epsilon: Number(fields.epsilon), turns: Number(fields.turns) };
      return { finished: fields.finished === "1", retryAfterMs: Number(fields.retry_after_ms), reason, device: fields.device ?? "", ...counts, ...spent };
    }
  }
}

export async function runDevice(run: Run, page: Channel<PageFunctions>, stopping: AbortSignal): Promise<Outcome> {
  // A browser takes seconds to end a busy worker, so the one that takes over waits as long as it must.
  const signal = run.earlier || run.published ? stopping : AbortSignal.timeout(LOCK_TIMEOUT_MS);
  try {
    if (run.published === "kept") return await drive(run, page, stopping);
    return await navigator.locks.request(run.published ? publishedOf(run) : run.storage, { signal }, () => drive(run, page, stopping));
  } catch (error) {
    if (error instanceof DOMException && error.name === "SecurityError") {
      throw new RedpollError("unsupported", `this page may not use Web Locks or IndexedDB, as when site data is blocked: ${String(error)}`);
    }
    throw error === signal.reason ? new RedpollError("invalid", "this device is already running, perhaps in another tab") : error;
  }
}
