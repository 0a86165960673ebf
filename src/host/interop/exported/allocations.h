// After `to_executorch`, operators write into tensors that `memory.alloc` nodes make. We plan memory
// ourselves, so those tensors only tell which arguments are results.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "base/tree.h"

namespace redpoll::exported {

/// Refers to the JSON of the nodes.
class Allocations {
 public:
  struct Allocation {
    std::string_view name;
    int64_t dtype_code = 0;
  };

  Status add(const Tree& node);

  /// The allocations that an argument stands for, which are forgotten; none if it is another argument.
  std::vector<Allocation> take(const Tree& argument);

 private:
  std::optional<Allocation> take_one(const Tree& tensor);

  std::map<std::string_view, int64_t> dtype_codes_;
  // A list is passed under the name of its node, which is not among the node's results.
  std::map<std::string_view, std::vector<const Tree*>> lists_;
};

}  // namespace redpoll::exported
