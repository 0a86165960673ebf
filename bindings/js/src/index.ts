export type { Answer, TensorAnswer, Value } from "./answer.js";
export { Device, type DataSource, type DeviceOptions, type Published } from "./device.js";
export { RedpollError, type ErrorKind } from "./errors.js";
export type { Examples, Picture, Row, StoredExamples, Text, TrainingExamples } from "./examples.js";
export type { DeviceEvent, Outcome, Step } from "./messages.js";
export { Model, type PredictOptions, type TrainOptions } from "./model.js";
export { ExampleStore, type StoreOptions, type StoreUsage } from "./store.js";
export type { Tensor } from "./tensors.js";
