// Python's pickle format as inert data: a call is recorded and never made.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll {

/// Objects can hold each other in cycles, so a reader must bound its own descent.
struct PickleObject {
  enum class Kind : uint8_t {
    kOpaque,   // None, a float, bytes or a huge integer
    kInteger,  // or a truth value
    kText,
    kTuple,
    kList,
    kDict,        // keys and values in turn; an OrderedDict too
    kGlobal,      // `text` is "module.name"
    kCall,        // a global, and the tuple of its arguments
    kPersistent,  // the one item names something that is stored outside the pickle
  };

  Kind kind = Kind::kOpaque;
  int64_t number = 0;
  std::string_view text;
  std::vector<const PickleObject*> items;
};

/// Refers to the bytes that it was read from.
struct Pickle {
  std::deque<PickleObject> objects;
  size_t root_index = 0;

  const PickleObject& root() const { return objects[root_index]; }
};

/// Reads up to the pickle's end. Any global but `allowed` and `collections.OrderedDict` is refused by name.
Result<Pickle> read_pickle(ByteReader& reader, std::span<const std::string_view> allowed);

}  // namespace redpoll
