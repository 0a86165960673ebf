// Changes that leave a file's outer layers sound, so that a fuzzer spends its time behind them. An input
// stays a whole file, and so a finding can be given to `redpoll inspect`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>

#include "base/bytes.h"

namespace redpoll::fuzz {

class Mutator {
 public:
  /// As `LLVMFuzzerMutate`: changes the bytes, and returns how many there are now.
  using Engine = size_t (*)(uint8_t* data, size_t size, size_t capacity);

  Mutator(uint32_t seed, Engine engine) : random_(seed), engine_(engine) {}

  size_t below(size_t bound) { return random_() % bound; }
  bool one_in(size_t count) { return below(count) == 0; }
  /// Mostly small, and otherwise at the edge of an integer type.
  int64_t number();
  /// The engine's own change, which adds at most `room` bytes.
  void scramble(Bytes& bytes, size_t room);

 private:
  std::mt19937 random_;
  Engine engine_;
};

using Mutation = void (*)(Bytes& file, Mutator& mutator);

void mutate_bytes(Bytes& file, Mutator& mutator);
/// Seldom moves a byte, since that breaks every offset across it.
void mutate_flatbuffer(Bytes& file, Mutator& mutator);
/// Mostly replaces, drops or repeats a whole value.
void mutate_json(Bytes& file, Mutator& mutator);
/// Mostly changes one member in the way that suits it, and packs the archive again with right checksums.
void mutate_zip(Bytes& file, Mutator& mutator);
/// Changes an operator, an argument or a size in a .redpoll file. False if the file is unsound.
bool mutate_model(Bytes& file, Mutator& mutator);

}  // namespace redpoll::fuzz
