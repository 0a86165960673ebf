// What becomes of a model's data description in a file that cannot store it.
#pragma once

#include <string>
#include <vector>

#include "engine/model/model.h"

namespace redpoll {

/// How much of the preprocessing is part of a file's program.
enum class BuiltInSteps : uint8_t {
  kNone,
  kScaling,  // and the filling of gaps: a training .pte
  kAll,      // the transforms too: an inference .pte
};

/// The parts of the description that such a file does not hold.
std::vector<std::string> description_left_out(const DataDescription& data, BuiltInSteps built_in);

/// The steps from a raw example to an answer that such a file leaves to the app, in their order.
std::vector<std::string> steps_left_to_app(const Model& model, BuiltInSteps built_in);

}  // namespace redpoll
