#include "host/simulator/output/private_layers.h"

#include <algorithm>

#include "base/tree.h"
#include "base/utf8.h"
#include "device/algorithms/local_task.h"
#include "host/simulator/devices/own_tensors.h"

namespace redpoll {
namespace {

// The type's name in a header, as the writer of whole files gives it.
std::string safetensors_type(DType dtype) {
  const Bytes file = write_safetensors({{"t", Tensor(dtype, {0})}});
  const Tree header = parse_json(as_text(file).substr(sizeof(uint64_t))).value();
  return std::string(header.find("t")->string("dtype").value());
}

// Writes the file without holding it, nor even its header. Its tensors come in passes over the devices: one
// for each width of element, the widest first, which keeps all aligned; or one for each stacked tensor.
class LayersWriter {
 public:
  LayersWriter(const PrivateLayers& layers, NamedTensors first) : layers_(layers), like_(std::move(first)) {
    for (size_t position = 0; position < layers.ids().size(); ++position) {
      if (check_utf8(layers.ids()[position], "").ok()) positions_.push_back(position);
    }
    std::ranges::stable_sort(like_, std::greater{}, width_of);
    for (const NamedTensor& one : like_) types_.push_back(safetensors_type(one.tensor.dtype()));
  }

  Status write(const ByteSink& sink, uint64_t max_header_bytes) {
    if (header_size() > max_header_bytes) {
      Tree::List ids;
      for (const size_t position : positions_) ids.emplace_back(layers_.ids()[position]);
      stacked_ids_ = to_json(ids);
    }
    const uint64_t size = header_size();
    sink(std::as_bytes(std::span(&size, 1)));
    write_header(sink);
    for (const auto& [first, end] : passes()) {
      for (const size_t position : positions_) RP_TRY(write_device(position, first, end, sink));
    }
    sink(bytes_of(stacked_ids_));
    return {};
  }

 private:
  static size_t width_of(const NamedTensor& one) { return size_of(one.tensor.dtype()); }
  bool is_stacked() const { return !stacked_ids_.empty(); }

  // Ranges of `like_`.
  std::vector<std::pair<size_t, size_t>> passes() const {
    std::vector<std::pair<size_t, size_t>> ranges;
    for (size_t i = 0; i < like_.size(); ++i) {
      if (i == 0 || is_stacked() || width_of(like_[i]) != width_of(like_[i - 1])) ranges.emplace_back(i, i);
      ++ranges.back().second;
    }
    return ranges;
  }

  uint64_t header_size() const {
    uint64_t size = 0;
    write_header([&](ByteView part) { size += part.size(); });
    return size;
  }

  void write_header(const ByteSink& sink) const {
    uint64_t written = 0;
    uint64_t data = 0;
    const auto add = [&](const std::string& name, const std::string& type, const Shape& shape,
                         uint64_t size) {
      const std::string entry =
          text(written == 0 ? "{" : ",", to_json(name), R"(:{"dtype":")", type, R"(","shape":)",
               to_json(shape), R"(,"data_offsets":[)", data, ",", data + size, "]}");
      sink(bytes_of(entry));
      written += entry.size();
      data += size;
    };
    for (const auto& [first, end] : is_stacked() ? decltype(passes())() : passes()) {
      for (const size_t position : positions_) {
        for (size_t i = first; i < end; ++i) {
          const auto& [name, tensor] = like_[i];
          add(text(layers_.ids()[position], "/", name), types_[i], tensor.shape(), tensor.bytes().size());
        }
      }
    }
    for (size_t i = 0; is_stacked() && i < like_.size(); ++i) {
      Shape shape = like_[i].tensor.shape();
      shape.insert(shape.begin(), std::ssize(positions_));
      add("*/" + like_[i].name, types_[i], shape, positions_.size() * like_[i].tensor.bytes().size());
    }
    if (is_stacked()) add("devices", "U8", {std::ssize(stacked_ids_)}, stacked_ids_.size());
    std::string end = written == 0 ? "{}" : "}";
    end.append((8 - (written + end.size()) % 8) % 8, ' ');
    sink(bytes_of(end));
  }

  Status write_device(size_t position, size_t first, size_t end, const ByteSink& sink) const {
    const NamedTensors tensors = RP_TRY(layers_.read(position));
    for (const auto& [name, like] : std::span(like_).subspan(first, end - first)) {
      const Tensor* tensor = find_tensor(tensors, name);
      if (tensor == nullptr || tensor->dtype() != like.dtype() || tensor->shape() != like.shape())
        return invalid("device ", quote(layers_.ids()[position]), " has no ", quote(name),
                       " like the others'");
      sink(tensor->bytes());
    }
    return {};
  }

  const PrivateLayers& layers_;
  NamedTensors like_;               // one device's, in the order of the file
  std::vector<std::string> types_;  // of those
  std::vector<size_t> positions_;   // of the devices that are written
  std::string stacked_ids_;         // empty unless the tensors are stacked
};

Result<NamedTensors> layers_of(const OwnTensors& own, int64_t device) {
  const std::shared_ptr<const NamedTensors> all = RP_TRY(own.of(device));
  RP_CHECK(all != nullptr);
  NamedTensors layers = personal_weights(*all);
  for (const NamedTensor& one : *all) {
    if (!one.name.starts_with(kAlgorithmPrefix)) layers.push_back(one);
  }
  return layers;
}

}  // namespace

PrivateLayers PrivateLayers::among(std::shared_ptr<OwnTensors> own,
                                   const std::function<std::string(int64_t)>& id_of) {
  PrivateLayers layers;
  for (const auto& [device, held] : own->all()) {
    if (const Result<NamedTensors> found = layers_of(*own, device); found.ok() && found->empty()) continue;
    layers.devices_.push_back(device);
    layers.ids_.push_back(id_of(device));
  }
  layers.own_ = std::move(own);
  return layers;
}

Result<NamedTensors> PrivateLayers::read(size_t position) const {
  return layers_of(*own_, devices_.at(position));
}

Result<NamedTensors> PrivateLayers::take(size_t position) {
  NamedTensors tensors = RP_TRY(read(position));
  own_->forget(devices_[position]);
  return tensors;
}

bool PrivateLayers::has_spilled() const {
  return own_ && std::ranges::any_of(own_->all(), [](const auto& one) { return !one.second.bytes; });
}

Status PrivateLayers::write(const std::string& path, uint64_t max_header_bytes) const {
  LayersWriter writer(*this, RP_TRY(read(0)));
  const auto source = [&](const ByteSink& sink) {
    // Small tensors are gathered, so that each does not cost a call to the system.
    constexpr size_t kBufferBytes = 1 << 20;
    Bytes buffer;
    const auto gather = [&](ByteView part) {
      append_bytes(buffer, part);
      if (buffer.size() < kBufferBytes) return;
      sink(buffer);
      buffer.clear();
    };
    Status status = writer.write(gather, max_header_bytes);
    sink(buffer);
    return status;
  };
  return write_file_from(path, source, Readers::kOwner);
}

}  // namespace redpoll
