// What becomes of a model's data description in a file that cannot store it.
#pragma once

#include <string>
#include <vector>

#include "engine/model/model.h"

namespace redpoll {

/// How much of the description's arithmetic a file's program does.
enum class Arithmetic : uint8_t {
  kNone,
  kScales,  // and it fills gaps: a training .pte
  kAll,     // the transforms too: an inference .pte
};

/// The parts of the description that such a file does not hold.
std::vector<std::string> description_left_out(const DataDescription& data, Arithmetic held);

/// The steps from a raw example to an answer that such a file leaves to the app, in their order.
std::vector<std::string> steps_left_to_app(const Model& model, Arithmetic held);

/// Those steps as lines of a report; empty if there are none.
std::string steps_text(const std::vector<std::string>& steps);

}  // namespace redpoll
