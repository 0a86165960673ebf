// The archives of `torch.export.save`, in the layouts of PyTorch 2.9 and later, 2.8, and up to 2.7.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "base/tree.h"
#include "engine/model/model.h"

namespace redpoll {

/// Of several programs it takes "model", else "forward", else the first by name, and then records which in
/// `metadata["program"]`.
Result<Model> read_pt2(ByteView file);

/// What a file holds beside its tensors.
struct Pt2Contents {
  struct Method {
    std::string name;
    Tree program;
  };

  std::vector<Method> methods;  // the first is the one that `read_pt2` takes
  std::map<std::string, std::string> extra_files;
  bool has_example_inputs = false;
};

Result<Pt2Contents> read_pt2_contents(ByteView file);

}  // namespace redpoll
