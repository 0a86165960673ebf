// The outer layers of a .pte file: its headers, its flatbuffer and its segments.
#pragma once

#include <string_view>

#include "base/bytes.h"
#include "base/result.h"
#include "device/formats/flatbuffer.h"
#include "pte_generated.h"

namespace redpoll::pte {

/// A view of a file's bytes, which must outlive it.
class Container {
 public:
  /// Verifies the flatbuffer, and that every segment lies within the file.
  static Result<Container> open(ByteView bytes);

  const stored::Program& program() const { return program_.root(); }
  size_t program_size() const { return program_.size(); }
  size_t file_size() const { return file_size_; }

  /// Null if there is none of this name.
  const stored::ExecutionPlan* find_method(std::string_view name) const;

  /// The stored bytes of a constant, and the initial bytes of a mutable tensor, by its `data_buffer_idx`.
  Result<ByteView> constant_bytes(uint32_t index, uint64_t size) const;
  Result<ByteView> initial_bytes(uint32_t index, uint64_t size) const;

 private:
  Container(Verified<stored::Program> program, ByteView segments, size_t file_size)
      : program_(std::move(program)), segments_(segments), file_size_(file_size) {}

  Result<ByteView> segment(uint32_t index) const;
  Result<ByteView> subsegment(const stored::SubsegmentOffsets& list, uint32_t index, uint64_t size) const;

  Verified<stored::Program> program_;
  ByteView segments_;
  size_t file_size_;
};

}  // namespace redpoll::pte
