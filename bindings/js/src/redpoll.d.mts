// The loader that Emscripten writes for native/module.cpp.
export interface Module {
  HEAPU8: Uint8Array;
  host: unknown;
  _malloc(size: number): number;
  _free(address: number): void;
  _handle_create(): number;
  _handle_call(handle: number, ...addressesAndSizes: number[]): void;
}

export default function load(): Promise<Module>;
