// Giving orders, and saying truthfully what came of them.
import { el } from "../dom";
import { isGone, Refusal, type Api, type Order } from "./api";
import { button, sentence, withStop } from "./parts";
import { Region } from "./region";

const RETRY_MS = 1000;
const PATIENCE_MS = 60_000;

// `crypto.randomUUID` is missing from a page that came by plain HTTP.
export const newKey = () => [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(16)).join("-");

// Any other failure may have come after the order was carried out.
const isFinal = (error: unknown): error is Refusal => error instanceof Refusal && error.status < 500;

export const causeOf = (error: unknown) => (error instanceof Refusal && error.reason ? `The server says: ${withStop(error.message)}` : "The server is not answering.");

/** An operator's attempts from one place, and a notice of the latest one's failure for as long as that holds. */
export class Attempts {
  private readonly notice = new Region();
  readonly element = this.notice.element;
  private sending?: object; // stands for the order that is being sent
  /** A failure holds while the job is as it was when it was first seen `after` that time. */
  private failure?: { after: number; state?: string };
  private state?: string;

  constructor(
    private readonly api: Api,
    /** Whether the notice needs a button of its own to go away. */
    private readonly isDismissible: boolean,
  ) {
    this.element.role = "alert";
  }

  get isBusy(): boolean {
    return this.sending !== undefined;
  }

  /** Whether the order was carried out. Until the server answers, it is sent again with the same key. */
  async send(order: Order, key = newKey()): Promise<boolean> {
    this.clear();
    const sending = (this.sending = {});
    for (const end = performance.now() + PATIENCE_MS; sending === this.sending; ) {
      const error = await this.api.send(order, key).catch((thrown: unknown) => (order.method === "DELETE" && isGone(thrown) ? undefined : thrown));
      if (sending !== this.sending) break;
      if (error === undefined || isFinal(error)) {
        this.clear();
        if (error) this.fail(`That did not work: ${withStop(error.message)}`);
        return !error;
      }
      if (performance.now() > end) {
        this.fail(`${causeOf(error)} It may have taken the order. Giving it again is safe.`, this.state);
      } else {
        this.say(`${causeOf(error)} The order is sent again for up to a minute, and is carried out at most once.`, "Stop trying");
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
    return false;
  }

  async download(path: string): Promise<void> {
    if (!this.isBusy) this.clear();
    try {
      const file = await this.api.file(path);
      const href = URL.createObjectURL(file);
      Object.assign(el("a"), { href, download: file.name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      if (isFinal(error)) this.fail(`That did not work: ${withStop(error.message)}`);
      else this.fail(`The download failed. ${causeOf(error)}`, this.state);
    }
  }

  /** `state` changes with whatever could end a failure. The server was asked for it at `askedAt`. */
  follow(state: string, askedAt: number): void {
    this.state = state;
    if (!this.failure || askedAt < this.failure.after) return;
    if ((this.failure.state ??= state) !== state) this.clear();
  }

  /** Takes the notice away, and stops sending. */
  clear(): void {
    this.sending = this.failure = undefined;
    this.notice.show();
  }

  fail(message: string, state?: string): void {
    this.sending = undefined;
    this.failure = { after: performance.now(), state };
    this.say(message, "Dismiss");
  }

  private say(message: string, way: string): void {
    const out = this.isDismissible && button(way, () => this.clear(), { key: "out" });
    this.notice.show(el("div.notice.failure", el("p", ...sentence(message)), out));
  }
}
