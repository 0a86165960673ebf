export { Device, type DataSource, type DeviceEvent, type DeviceOptions, type Outcome } from "./device.js";
export { RedpollError, type ErrorKind } from "./errors.js";
export { Model, type Step, type TrainOptions } from "./model.js";
export type { Examples, Tensor } from "./tensors.js";
