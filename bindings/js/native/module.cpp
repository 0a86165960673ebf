// The bridge as a WebAssembly module. src/native.ts calls it, and host.js leads back there.
#include "bridge/bridge.h"

using redpoll::bridge::Handle;
using redpoll::bridge::Reply;

extern "C" {

void host_answer(const char* fields, size_t fields_size, const char* bytes, size_t size);
void host_step(double epoch, double step, double loss);
bool host_may_train();
void host_log(int32_t severity, const char* message);
/// The record's size, or -1 if there is none. With `into`, it is copied there.
int32_t host_read(const char* key, char* into);
/// Without `data`, it is removed.
void host_write(const char* key, const void* data, size_t size);

REDPOLL_API Handle* handle_create() { return new Handle; }

REDPOLL_API void handle_call(Handle* handle, const char* fields, size_t fields_size, const char* first,
                             size_t first_size, const char* second, size_t second_size) {
  redpoll_host host{sizeof(host)};
  host.read = [](void*, const char* key, redpoll_bytes* content) -> redpoll_status {
    const int32_t size = host_read(key, nullptr);
    if (size < 0) return REDPOLL_NOT_FOUND;
    std::string record(static_cast<size_t>(size), '\0');
    host_read(key, record.data());
    return redpoll_bytes_append(content, record.data(), record.size());
  };
  host.write = [](void*, const char* key, const void* data, size_t size) -> redpoll_status {
    host_write(key, size > 0 ? data : "", size);
    return REDPOLL_OK;
  };
  host.remove = [](void*, const char* key) -> redpoll_status {
    host_write(key, nullptr, 0);
    return REDPOLL_OK;
  };
  host.may_train = [](void*) { return host_may_train(); };
  host.log = [](void*, int32_t severity, const char* message) { host_log(severity, message); };
  const auto on_step = [](int64_t epoch, int64_t step, double loss) {
    host_step(static_cast<double>(epoch), static_cast<double>(step), loss);
    return true;
  };
  const Reply answer = perform(*handle, {.fields = redpoll::bridge::Fields({fields, fields_size}),
                                         .first = {first, first_size},
                                         .second = {second, second_size},
                                         .host = host,
                                         .on_step = on_step});
  const std::string packed = answer.fields.packed();
  host_answer(packed.data(), packed.size(), answer.bytes.data(), answer.bytes.size());
}

}  // extern "C"
