// In the order of the C interface's statuses, from 1.
const KINDS = ["invalid", "unsupported", "not_found", "io", "cancelled", "out_of_memory", "internal"] as const;

export type ErrorKind = (typeof KINDS)[number];

export class RedpollError extends Error {
  override readonly name = "RedpollError";

  constructor(
    readonly kind: ErrorKind,
    message: string,
  ) {
    super(message);
  }
}

export const kindOf = (status: number): ErrorKind => KINDS[status - 1] ?? "internal";
