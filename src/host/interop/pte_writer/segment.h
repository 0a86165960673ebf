// The stored tensors of one kind: constants, or initial values.
#pragma once

#include <map>

#include "host/interop/pte_writer/method.h"
#include "host/interop/pte_writer/plan.h"
#include "host/interop/pte_writer/write_pte.h"

namespace redpoll::pte_writer {

/// What is added must outlive it.
class Segment {
 public:
  /// Gives the tensor's `data_buffer_idx`.
  uint32_t add(const Buffer& buffer, const Tensor& content) {
    offsets_.push_back(size_);
    entries_.emplace_back(&buffer, &content);
    size_ += round_up(buffer.bytes(), kAlignment);
    return static_cast<uint32_t>(entries_.size());
  }

  /// Equal contents share their bytes.
  uint32_t add_once(const Buffer& buffer, const Tensor& content) {
    const auto [entry, is_new] = shared_.try_emplace(as_text(content.bytes()));
    if (is_new) entry->second = add(buffer, content);
    return entry->second;
  }

  int64_t size() const { return size_; }

  Offset<stored::SubsegmentOffsets> describe(FlatBufferBuilder& builder, uint32_t index) const {
    return stored::CreateSubsegmentOffsetsDirect(builder, index, &offsets_);
  }

  void write(PteFile& file, size_t start) const {
    for (size_t i = 0; i < entries_.size(); ++i) {
      const auto [buffer, content] = entries_[i];
      const size_t offset = start + offsets_[i + 1];
      convert_elements(content->bytes().data(), content->dtype(), file.bytes.data() + offset, buffer->dtype,
                       content->size());
      if (buffer->state >= 0)
        file.weights.push_back(
            {.state = static_cast<size_t>(buffer->state), .dtype = buffer->dtype, .offset = offset});
    }
  }

 private:
  std::vector<uint64_t> offsets_ = {0};  // index 0 stands for "not stored"
  std::vector<std::pair<const Buffer*, const Tensor*>> entries_;
  std::map<std::string_view, uint32_t> shared_;
  int64_t size_ = 0;
};

}  // namespace redpoll::pte_writer
