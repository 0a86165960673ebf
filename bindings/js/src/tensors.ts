// Tensors, and their bytes as bindings/bridge/examples.h has them.
import { RedpollError } from "./errors.js";

/** Row-major. Bytes that the model takes for pixels are divided by 255. */
export interface Tensor {
  shape: readonly number[];
  data: Float32Array | Float64Array | BigInt64Array | Int32Array | Uint8Array | Uint8ClampedArray;
}

// With the C interface's number for each.
const TYPES = [
  [Float32Array, 0],
  [Float64Array, 1],
  [BigInt64Array, 4],
  [Int32Array, 5],
  [Uint8Array, 8],
  [Uint8ClampedArray, 8],
  [Uint8Array, 9],
] as const;

const padded = (bytes: number) => 8 * Math.ceil(bytes / 8);
const sizeOf = (shape: readonly number[]) => shape.reduce((size, length) => size * length, 1);

function headOf({ shape, data }: Tensor): BigInt64Array {
  const type = TYPES.find(([array]) => data instanceof array)?.[1];
  if (type === undefined) throw new RedpollError("invalid", "a tensor's data must be a typed array, such as a Float32Array");
  if (!shape.every((length) => Number.isSafeInteger(length) && length >= 0) || sizeOf(shape) !== data.length) {
    throw new RedpollError("invalid", `a tensor of shape [${shape.join(", ")}] cannot have ${data.length} elements`);
  }
  return BigInt64Array.from([type, shape.length, ...shape], BigInt);
}

export function packTensors(tensors: readonly Tensor[]): Uint8Array {
  const parts = tensors.flatMap((tensor) => [headOf(tensor), tensor.data]);
  const packed = new Uint8Array(parts.reduce((size, part) => size + padded(part.byteLength), 0));
  let offset = 0;
  for (const { buffer, byteOffset, byteLength } of parts) {
    packed.set(new Uint8Array(buffer, byteOffset, byteLength), offset);
    offset += padded(byteLength);
  }
  return packed;
}

export function unpackTensors(packed: Uint8Array): Tensor[] {
  const buffer = packed.buffer as ArrayBuffer;
  const tensors: Tensor[] = [];
  for (let offset = 0; offset < packed.length; ) {
    const [type, rank = 0] = Array.from(new BigInt64Array(buffer, offset, 2), Number);
    const shape = Array.from(new BigInt64Array(buffer, offset + 16, rank), Number);
    const array = TYPES.find(([, number]) => number === type)?.[0];
    if (!array) throw new RedpollError("unsupported", "the model gives a type that JavaScript has no array for");
    offset += 16 + 8 * rank;
    const data = new array(buffer, offset, sizeOf(shape));
    tensors.push({ shape, data });
    offset += padded(data.byteLength);
  }
  return tensors;
}
