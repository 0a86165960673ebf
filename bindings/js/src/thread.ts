// A worker, as its page sees it.
import { Channel } from "./channel.js";
import { RedpollError } from "./errors.js";
import type { PageFunctions, WorkerFunctions } from "./messages.js";

export class Thread extends Channel<WorkerFunctions> {
  private constructor(
    private readonly worker: Worker,
    functions: Partial<PageFunctions>,
  ) {
    super(worker, functions);
    worker.onerror = ({ message }) => this.end(new RedpollError("io", `the worker failed: ${message ?? "it could not be loaded"}`));
  }

  static start(functions: Partial<PageFunctions>): Thread {
    // Bundlers look for exactly this form.
    return new Thread(new Worker(new URL("./worker.js", import.meta.url), { type: "module" }), functions);
  }

  override end(reason: unknown): void {
    this.worker.terminate();
    super.end(reason);
  }
}
