// The admin routes, as docs/openapi.yaml has them. The token goes in a header and never in a cookie, so no other
// origin can borrow it.
import type { Round } from "../metrics";

export type Counts = Record<string, number | undefined>;

export interface Summary extends Round {
  name: string;
  id: string;
  status: "running" | "paused" | "finished" | "cancelled" | "gave_up";
  reason: string;
  explanation: string;
  rounds: number;
  total_rounds: number;
  seconds_left: number | null;
  scored_version: number | null;
}

export interface Status extends Summary {
  time_ms: number;
  mode: string;
  access: string;
  device_score: (Round & { version: number }) | null;
  funnel: Counts;
  cohorts: { platform: string; app_version: string; funnel: Counts }[];
  complaints: Record<string, { device: string; detail: string } | undefined>;
}

export interface Versions {
  best: number | null;
  versions: { version: number; time_ms: number; metrics: Round }[];
}

/** The server has answered, and said no. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

const TIMEOUT_MS = 15_000;

export class Api {
  constructor(private readonly token: string) {}

  async json<Reply>(path: string, method = "GET"): Promise<Reply> {
    return (await (await this.ask(path, { method, signal: AbortSignal.timeout(TIMEOUT_MS) })).json()) as Reply;
  }

  async file(path: string): Promise<File> {
    const reply = await this.ask(path, {});
    const name = /filename="(.*)"/.exec(reply.headers.get("Content-Disposition") ?? "")?.[1] ?? "model";
    return new File([await reply.blob()], name);
  }

  private async ask(path: string, options: RequestInit): Promise<Response> {
    const headers = { Authorization: `Bearer ${this.token}` };
    const reply = await fetch(`v1/admin/jobs${path}`, { ...options, headers, cache: "no-store" });
    if (reply.ok) return reply;
    const body = (await reply.json().catch(() => ({}))) as { error?: { message?: string } };
    throw new Refusal(reply.status, body.error?.message ?? `the server answered with HTTP status ${reply.status}`);
  }
}
