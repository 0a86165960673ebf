// Memory planning for one method.
#include "engine/compile/plan_passes/arena_allocator.h"
#include "host/interop/pte_writer/stages.h"

namespace redpoll::pte_writer {
namespace {

std::vector<int32_t> buffers_of(const Call& call) {
  std::vector<int32_t> ids;
  const auto add = [&](const Views& views) {
    for (const View& view : views) {
      if (view.buffer >= 0) ids.push_back(view.buffer);
    }
  };
  add(call.results);
  for (const Argument& argument : call.arguments) {
    if (const auto* view = std::get_if<View>(&argument)) ids.push_back(view->buffer);
    if (const auto* views = std::get_if<Views>(&argument)) add(*views);
  }
  return ids;
}

}  // namespace

void plan_memory(Method& method) {
  std::vector<size_t> last_use(method.buffers.size());
  for (size_t position = 0; position < method.calls.size(); ++position) {
    for (const int32_t id : buffers_of(method.calls[position])) last_use[id] = position;
  }
  for (const Views* results : {&method.outputs, &method.gradients}) {
    for (const View& result : *results) last_use[result.buffer] = method.calls.size();
  }

  compile::ArenaAllocator ranges;
  std::vector<bool> live(method.buffers.size());
  const auto length = [](const Buffer& buffer) { return round_up(buffer.bytes(), kAlignment); };
  const auto allocate = [&](int32_t id) {
    Buffer& buffer = method.buffers[id];
    if (live[id] || buffer.is_stored()) return;
    buffer.offset = ranges.allocate(length(buffer));
    live[id] = true;
  };
  for (Buffer& buffer : method.buffers) {
    if (buffer.changes) buffer.offset = ranges.allocate(length(buffer));
  }
  for (const View& input : method.inputs) allocate(input.buffer);
  for (size_t position = 0; position < method.calls.size(); ++position) {
    const std::vector<int32_t> ids = buffers_of(method.calls[position]);
    for (const int32_t id : ids) allocate(id);
    for (const int32_t id : ids) {
      if (!live[id] || last_use[id] != position) continue;
      ranges.release(method.buffers[id].offset, length(method.buffers[id]));
      live[id] = false;
    }
  }
  method.arena_bytes = ranges.size();
}

}  // namespace redpoll::pte_writer
