// Calls between a page and its worker, in both directions.
import { RedpollError, type ErrorKind } from "./errors.js";

type Functions = Record<string, (...given: never[]) => unknown>;

interface Port {
  postMessage(message: unknown): void;
  onmessage: ((event: MessageEvent) => void) | null;
}

type Message =
  | { id: number; name: string; given: never[] }
  | { id: number; result?: unknown; failure?: { kind: ErrorKind; message: string } };

export class Channel<Theirs extends Functions> {
  private readonly waiting = new Map<number, { resolve(result: unknown): void; reject(reason: unknown): void }>();
  private calls = 0;
  private ending?: { reason: unknown };

  constructor(
    private readonly port: Port,
    private readonly ours: Functions,
  ) {
    port.onmessage = ({ data }: MessageEvent<Message>) => void this.receive(data);
  }

  call<Name extends keyof Theirs>(name: Name, ...given: Parameters<Theirs[Name]>): Promise<Awaited<ReturnType<Theirs[Name]>>> {
    return new Promise((resolve, reject) => {
      if (this.ending) throw this.ending.reason;
      this.port.postMessage({ id: ++this.calls, name, given });
      this.waiting.set(this.calls, { resolve, reject });
    });
  }

  /** Fails the calls that wait, and all later ones. */
  end(reason: unknown): void {
    this.ending ??= { reason };
    for (const { reject } of this.waiting.values()) reject(this.ending.reason);
    this.waiting.clear();
  }

  private async receive(message: Message): Promise<void> {
    const { id } = message;
    if (!("name" in message)) {
      const { failure, result } = message;
      if (failure) this.waiting.get(id)?.reject(new RedpollError(failure.kind, failure.message));
      else this.waiting.get(id)?.resolve(result);
      this.waiting.delete(id);
      return;
    }
    try {
      this.port.postMessage({ id, result: await this.ours[message.name]?.(...message.given) });
    } catch (error) {
      const failure = error instanceof RedpollError ? { kind: error.kind, message: error.message } : { kind: "internal", message: String(error) };
      this.port.postMessage({ id, failure });
    }
  }
}
