// A model that trains and predicts on this device alone.
import { unpackAnswer, type Answer, type TensorAnswer } from "./answer.js";
import { RedpollError } from "./errors.js";
import { isTensor, packExamples, packInputs, packTexts, type Picture, type Row, type Text, type TrainingExamples } from "./examples.js";
import type { Fields, Settings } from "./fields.js";
import type { Step } from "./messages.js";
import { packOptions } from "./options.js";
import { unpackTensors, type Tensor } from "./tensors.js";
import { Thread } from "./thread.js";

/** The keys of a job's `[local]`, with the same meanings and defaults. An unknown name or a wrong value is an error. */
export interface TrainOptions {
  /** By default 1. */
  epochs?: number;
  /** A fixed number of steps, in place of epochs. */
  steps?: number;
  /** By default 10, or the one that the model was exported for. */
  batchSize?: number;
  optimizer?: "sgd" | "adam" | "adamw";
  /** By default 0.1 for SGD, and else 0.001. */
  learningRate?: number;
  weightDecay?: number;
  /** These three are for SGD. */
  momentum?: number;
  dampening?: number;
  nesterov?: boolean;
  /** These four are for Adam and AdamW. */
  beta1?: number;
  beta2?: number;
  epsilon?: number;
  amsgrad?: boolean;
  maxGradientNorm?: number;
  proximalMu?: number;
  /** With "float32", frozen weights in int8 or int4 are multiplied in floats. */
  precision?: "mixed" | "float32";
  shuffle?: boolean;
  dropLast?: boolean;
  seed?: number;
  onStep?: (step: Step) => void;
}

export interface PredictOptions {
  /** How many next tokens a language model gives for each text; by default 5. */
  topK?: number;
}

/** It lives in a worker of its own, so close it. Calls are served in order. */
export class Model {
  readonly name: string;
  /** The names of its classes, if it has any. */
  readonly classes: readonly string[];
  /** How it turns raw examples into inputs, and outputs into an answer; see docs/predict.md. */
  readonly description: Readonly<Record<string, unknown>>;

  private constructor(
    private readonly thread: Thread,
    private readonly trainings: TrainOptions[],
    fields: Fields,
  ) {
    this.name = fields.name ?? "";
    this.description = JSON.parse(fields.description ?? "{}") as Record<string, unknown>;
    this.classes = Array.from({ length: Number(fields.classes) }, (_, index) => fields[`class.${index}`] ?? "");
  }

  /** From the content of a .redpoll or .pte file. */
  static load(file: ArrayBuffer | Uint8Array): Promise<Model> {
    return Model.open({}, new Uint8Array(file));
  }

  /** Such as "lenet", with weights that depend on `seed` alone. */
  static builtin(name: string, seed = 0): Promise<Model> {
    return Model.open({ name, ...packOptions({ seed }) });
  }

  private static async open(settings: Settings, file?: Uint8Array): Promise<Model> {
    const trainings: TrainOptions[] = [];
    const thread = Thread.start({ steps: (steps) => steps.forEach((step) => queueMicrotask(() => trainings[0]?.onStep?.(step))) });
    try {
      return new Model(thread, trainings, (await thread.call("onModel", "open_model", settings, file)).fields);
    } catch (error) {
      thread.end(error);
      throw error;
    }
  }

  /** Trains on this device alone, and gives the mean loss. If it fails, the model stays as it was. */
  async train(examples: TrainingExamples, options: TrainOptions = {}): Promise<number> {
    const settings = packOptions(options, { onStep: "function" });
    const [form, ...packed] = packExamples(examples);
    this.trainings.push(options);
    try {
      return Number((await this.thread.call("onModel", "train", { ...settings, ...form }, ...packed)).fields.loss);
    } finally {
      this.trainings.shift();
    }
  }

  /** The answer for a tensor for each input, as a data set holds them. They run as one batch. */
  predict(...inputs: Tensor[]): Promise<TensorAnswer>;
  /** The answer for raw examples: rows of a table, pictures or texts. One by itself is a list of one. */
  predict(examples: readonly Row[] | readonly Picture[] | readonly Text[] | Row | Picture | string, options?: PredictOptions): Promise<Answer>;
  async predict(...given: unknown[]): Promise<Answer> {
    const hasTensors = isTensor(given.flat()[0]);
    const [form, ...packed] = packInputs((hasTensors ? given : given.slice(0, 1)).flat());
    const settings = hasTensors ? {} : packOptions(given[1] ?? {});
    const [answer, outputs] = unpackAnswer(await this.thread.call("onModel", "predict", { ...settings, ...form }, ...packed));
    return hasTensors ? Object.assign(outputs, answer) : answer;
  }

  /** The ids of each text, as the model's tokenizer gives them, with its special tokens. */
  async tokenize(texts: readonly string[] | string): Promise<number[][]> {
    const { bytes } = await this.thread.call("onModel", "tokenize", ...packTexts([texts].flat()));
    return unpackTensors(bytes).map(({ data }) => Array.from(data as Int32Array));
  }

  /** As a .redpoll file. */
  async save(): Promise<Uint8Array> {
    return (await this.thread.call("onModel", "save", {})).bytes;
  }

  /** Any call that is under way fails, and so does each later one. */
  close(): void {
    this.thread.end(new RedpollError("invalid", "the model is closed"));
  }
}
