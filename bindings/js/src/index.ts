export type { Answer, TensorAnswer, Value } from "./answer.js";
export { Device, type DataSource, type DeviceEvent, type DeviceOptions, type Outcome } from "./device.js";
export { RedpollError, type ErrorKind } from "./errors.js";
export type { Examples, Picture, Row } from "./examples.js";
export { Model, type Step, type TrainOptions } from "./model.js";
export type { Tensor } from "./tensors.js";
