// The forms of an app's examples, and their bytes as bindings/bridge/examples.h has them.
import { RedpollError } from "./errors.js";
import { packTensors, type Tensor } from "./tensors.js";

/**
 * A row of a table, by the names of its columns. The model reads numbers, bigints, booleans, texts and dates,
 * and fills in null, undefined and NaN.
 */
export type Row = Readonly<Record<string, unknown>>;

/** Upright and of any size, such as an `ImageData`. A pixel has 4 bytes for RGBA, 3 for RGB, or 1 for grey. */
export interface Picture {
  width: number;
  height: number;
  data: Uint8ClampedArray | Uint8Array;
}

/** A tensor for each input and each label of the model, with the example as the first axis. */
export interface Examples {
  inputs: readonly Tensor[];
  labels: readonly Tensor[];
}

export type PackedExamples = [settings: { form: "tensors" | "pictures" | "rows" }, inputs: Uint8Array, labels?: Uint8Array];

// As in redpoll/predict.h.
const [GAP, NUMBER, INTEGER, TEXT, BOOL, TIME, ABSENT, UNUSABLE] = [0, 1, 2, 3, 4, 5, 6, 7];

const isObject = (given: unknown): given is Row => typeof given === "object" && given !== null;
const hasPixels = (given: unknown): given is Picture => isObject(given) && "width" in given && ArrayBuffer.isView(given.data);
export const isTensor = (given: unknown): given is Tensor => isObject(given) && Array.isArray(given.shape) && isObject(given.data);

function cellOf(value: unknown): [kind: number, content?: number | bigint | string] {
  if (value === null || value === undefined) return [GAP];
  if (typeof value === "number") return [NUMBER, value];
  if (typeof value === "boolean") return [BOOL, BigInt(value)];
  if (typeof value === "bigint") return BigInt.asIntN(64, value) === value ? [INTEGER, value] : [TEXT, String(value)];
  if (typeof value === "string") return value.includes("\0") ? [UNUSABLE, "text with a zero character"] : [TEXT, value];
  if (value instanceof Date) return Number.isNaN(value.getTime()) ? [UNUSABLE, "Invalid Date"] : [TIME, value.getTime() / 1000];
  return [UNUSABLE, Array.isArray(value) ? "Array" : typeof value];
}

function packRows(given: readonly unknown[]): PackedExamples {
  const columns = new Set<string>();
  const rows = Array.from(given, (row, index) => {
    if (!isObject(row) || Array.isArray(row)) throw new RedpollError("invalid", `row ${index + 1} must be an object with a value for each column`);
    const cells = row instanceof Map ? (Object.fromEntries(row) as Row) : row;
    for (const name of Object.keys(cells)) columns.add(name);
    return cells;
  });
  const names = [...columns];
  if (names.some((name) => name.includes("\0"))) throw new RedpollError("invalid", "a column's name holds a zero character");
  const kinds = new Uint8Array(rows.length * names.length);
  const integers = new BigInt64Array(kinds.length);
  const numbers = new Float64Array(integers.buffer);
  const texts = [...names];
  let index = 0;
  for (const row of rows) {
    for (const name of names) {
      const [kind, content] = Object.hasOwn(row, name) ? cellOf(row[name]) : [ABSENT];
      if (typeof content === "string") texts.push(content);
      else if (typeof content === "bigint") integers[index] = content;
      else numbers[index] = content ?? 0;
      kinds[index++] = kind;
    }
  }
  const encoded = new TextEncoder().encode(`${texts.join("\0")}\0`);
  const shape = [rows.length, names.length];
  return [{ form: "rows" }, packTensors([{ shape, data: kinds }, { shape, data: integers }, { shape: [encoded.length], data: encoded }])];
}

function pictureTensor(picture: unknown, index: number): Tensor {
  if (!hasPixels(picture) || !(picture.data instanceof Uint8ClampedArray || picture.data instanceof Uint8Array)) {
    throw new RedpollError("invalid", `picture ${index + 1} must have a width, a height and bytes as its data`);
  }
  const { width, height, data } = picture;
  const channels = data.length / (width * height);
  if (![1, 3, 4].includes(channels)) {
    throw new RedpollError("invalid", `picture ${index + 1} has ${data.length} bytes, which is not 1, 3 or 4 for each of ${width} by ${height} pixels`);
  }
  return { shape: [height, width, channels], data };
}

/** The first example tells the form of all. */
export function packInputs(inputs: readonly unknown[]): PackedExamples {
  if (isTensor(inputs[0])) return [{ form: "tensors" }, packTensors(inputs as readonly Tensor[])];
  return hasPixels(inputs[0]) ? [{ form: "pictures" }, packTensors(inputs.map(pictureTensor))] : packRows(inputs);
}

export function packExamples(examples: Examples | readonly Row[]): PackedExamples {
  if (Symbol.iterator in examples) return packRows(examples);
  const { inputs, labels } = examples;
  if (!Array.isArray(inputs) || !Array.isArray(labels)) {
    throw new RedpollError("invalid", `examples must be rows, or have arrays as inputs and labels, but have ${Object.keys(examples).join(", ")}`);
  }
  return [{ form: "tensors" }, packTensors(inputs), packTensors(labels)];
}
