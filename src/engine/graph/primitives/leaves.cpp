#include "engine/graph/primitives/leaves.h"

#include <bit>

namespace redpoll::graph {

Types Input::infer(const Types& /*inputs*/) const { return {type}; }
std::string Input::attributes() const { return name; }

Types State::infer(const Types& /*inputs*/) const { return {type}; }
std::string State::attributes() const { return name; }

Types Constant::infer(const Types& /*inputs*/) const { return {{tensor->dtype(), tensor->shape()}}; }

Types Splat::infer(const Types& /*inputs*/) const { return {type}; }
std::string Splat::attributes() const { return text(value); }
bool Splat::operator==(const Splat& other) const {
  return std::bit_cast<uint64_t>(value) == std::bit_cast<uint64_t>(other.value) && type == other.type;
}

Types Uniform::infer(const Types& /*inputs*/) const { return {{kFloat, shape}}; }
std::string Uniform::attributes() const { return text("stream ", stream); }

}  // namespace redpoll::graph
