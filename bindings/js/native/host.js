// The functions that module.cpp imports. Emscripten puts them into its loader, where `Module.host` is a `Host`
// of src/native.ts.
/* global addToLibrary, Module, HEAPU8, UTF8ToString */
addToLibrary({
  host_answer: (fields, fieldsSize, bytes, size) =>
    Module["host"].answer(HEAPU8.slice(fields, fields + fieldsSize), HEAPU8.slice(bytes, bytes + size)),
  host_step: (epoch, step, loss) => Module["host"].step(epoch, step, loss),
  host_may_train: () => Module["host"].mayTrain(),
  host_log__deps: ["$UTF8ToString"],
  host_log: (severity, message) => Module["host"].log(severity, UTF8ToString(message)),
  host_read: (key, into) => {
    const record = Module["host"].read(UTF8ToString(key));
    if (record && into) HEAPU8.set(record, into);
    return record ? record.length : -1;
  },
  host_write: (key, data, size) => Module["host"].write(UTF8ToString(key), data ? HEAPU8.slice(data, data + size) : undefined),
});
