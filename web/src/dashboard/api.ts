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
  /** The latest. A rollback makes a version, and is no round. */
  version: number;
  published: Published;
  total_rounds: number;
  created_ms: number;
  seconds_left: number | null;
  scored_version: number | null;
  best_metric: string | null;
  evaluation: { devices: number; top_k: number; metrics: string[]; target_metric: string | null };
  metrics: Round;
  device_score: (Round & { version: number; devices: number }) | null;
}

export interface Published {
  version: number | null;
  candidate: { version: number; share: number } | null;
}

export interface Status extends Summary {
  time_ms: number;
  mode: string;
  access: string;
  enrolled_devices: number;
  guest_devices: number;
  enrolment_token: { file: string | null } | null;
  jwt_keys: { count: number; trouble: string | null } | null;
  pending_scores: number[];
  evaluation_failure: { version: number; message: string } | null;
  damage: string | null;
  funnel: Counts;
  cohorts: { platform: string; app_version: string; funnel: Counts }[];
  complaints: Record<string, { device: string; detail: string } | undefined>;
}

export interface Version {
  version: number;
  time_ms: number;
  metrics: Round;
  /** The version whose weights a rollback gave it. */
  rollback_to: number | null;
}

export interface Versions {
  best: number | null;
  versions: Version[];
}

export interface JobEvent {
  number: number;
  time_ms: number;
  version: number;
  kind: string;
  summary: string;
}

export interface Setting {
  key: string;
  value: unknown;
  pending: unknown;
  /** Whether `pending` waits for the open round's end. */
  waits: boolean;
}

/** A request that changes a job. */
export interface Order {
  method: "POST" | "DELETE";
  path: string;
  body?: object;
}

/** The server, or a proxy before it, has answered and said no. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    readonly reason: string,
    message: string,
  ) {
    super(message);
  }
}

export const isGone = (error: unknown) => error instanceof Refusal && error.reason === "no_such_job";

const TIMEOUT_MS = 15_000;

/** Paths are those after /v1/admin. */
export class Api {
  /** Whether the token may give orders and download models. The first `checkAccess` finds out. */
  isAdmin?: boolean;

  constructor(private readonly token: string) {}

  async checkAccess(): Promise<void> {
    this.isAdmin ??= (await this.get<{ access: string }>("/access")).access === "admin";
  }

  async get<Reply>(path: string): Promise<Reply> {
    return (await (await this.ask(path, { signal: AbortSignal.timeout(TIMEOUT_MS) })).json()) as Reply;
  }

  /** However often an order is sent with one `key`, the server carries it out once. */
  async send({ method, path, body }: Order, key: string): Promise<void> {
    const headers = { "Idempotency-Key": key, ...(body && { "Content-Type": "application/json" }) };
    await this.ask(path, { method, headers, body: body && JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) });
  }

  async file(path: string): Promise<File> {
    const reply = await this.ask(path, {});
    const name = /filename="(.*)"/.exec(reply.headers.get("Content-Disposition") ?? "")?.[1] ?? "model";
    return new File([await reply.blob()], name);
  }

  private async ask(path: string, options: RequestInit): Promise<Response> {
    const headers = { ...options.headers, Authorization: `Bearer ${this.token}` };
    const reply = await fetch(`v1/admin${path}`, { ...options, headers, cache: "no-store" });
    if (reply.ok) return reply;
    const { error } = (await reply.json().catch(() => ({}))) as { error?: { reason?: string; message?: string } };
    throw new Refusal(reply.status, error?.reason ?? "", error?.message ?? `the answer had HTTP status ${reply.status}`);
  }
}
