#include "host/simulator/output/private_layers.h"

#include "base/tree.h"
#include "base/utf8.h"

namespace redpoll {
namespace {

// At least the size of its header.
uint64_t header_bound(const SafetensorsView& content) {
  constexpr uint64_t kPunctuation = 48;  // :{"dtype":"BF16","shape":,"data_offsets":[,]}, and to spare
  uint64_t data = 0;
  uint64_t header = 16;
  for (const SafetensorsView::Item& item : content.tensors) {
    data += item.bytes.size();
    header += to_json(item.name).size() + to_json(item.shape).size() + kPunctuation;
  }
  return header + 2 * text(data).size() * content.tensors.size();
}

Bytes write_stacked(const SafetensorsView& named, const std::vector<std::string>& names) {
  Tree::List ids;
  std::vector<Bytes> stacks(names.size());
  for (size_t i = 0; i < named.tensors.size(); ++i) {
    const SafetensorsView::Item& item = named.tensors[i];
    if (i % names.size() == 0) ids.emplace_back(item.name.substr(0, item.name.size() - names[0].size() - 1));
    append_bytes(stacks[i % names.size()], item.bytes);
  }
  const std::string devices = to_json(ids);
  SafetensorsView stacked{{{"devices", DType::kUInt8, {std::ssize(devices)}, bytes_of(devices)}}};
  for (size_t i = 0; i < names.size(); ++i) {
    Shape shape = named.tensors[i].shape;
    shape.insert(shape.begin(), std::ssize(ids));
    stacked.tensors.push_back({"*/" + names[i], named.tensors[i].dtype, std::move(shape), stacks[i]});
  }
  return write_safetensors_view(stacked);
}

}  // namespace

Bytes write_private_layers(const NamedTensors& tensors, const std::vector<std::string>& names,
                           uint64_t max_header_bytes) {
  SafetensorsView named = safetensors_view_of(tensors);
  std::erase_if(named.tensors,
                [](const SafetensorsView::Item& item) { return !check_utf8(item.name, "").ok(); });
  return header_bound(named) <= max_header_bytes ? write_safetensors_view(named)
                                                 : write_stacked(named, names);
}

}  // namespace redpoll
