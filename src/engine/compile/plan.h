// A compiled graph: a flat list of instructions over strided pieces of buffers. Views have become strides.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/strides.h"
#include "engine/graph/graph.h"

namespace redpoll::compile {

/// Buffers start on a cache line, which is also the widest vector.
constexpr int64_t kAlignment = 64;

inline int64_t aligned(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

/// In a plan a truth value is the float 0 or 1, so that masks go through the float kernels.
inline DType stored_as(DType dtype) { return dtype == graph::kInt ? graph::kInt : graph::kFloat; }

enum class Home : uint8_t {
  kArena,     // lives for part of one run
  kState,     // the trainer's; shared by all its plans
  kConstant,  // the plan's; given, or computed once by `Plan::setup`
};

using BufferId = int32_t;

struct Buffer {
  Home home = Home::kArena;
  int64_t bytes = 0;
  int32_t state = -1;                     // which one, if its home is kState
  std::shared_ptr<const Tensor> content;  // of a given constant
  int64_t offset = 0;                     // in bytes within its home; state is placed by the trainer
};

struct Access {
  BufferId buffer = -1;
  int64_t offset = 0;  // in elements
  DType dtype = graph::kFloat;
  Shape shape;
  Strides strides;

  int64_t count() const { return element_count(shape); }
  bool is_row_major() const { return strides == row_major_strides(shape); }
  bool operator==(const Access&) const = default;
};

/// Elementwise functions of floats, applied piece by piece while the data is in cache. All accesses have one
/// shape, and until `fuse_outputs` the outputs are row-major. Values are numbered: the inputs, then the
/// steps' results.
struct Chain {
  static constexpr size_t kMostInputs = 16;
  static constexpr size_t kMostOutputs = 16;
  static constexpr size_t kMostSteps = 48;

  struct Step {
    graph::Function function;
    std::vector<int> operands;
  };
  std::vector<Step> steps;
  std::vector<int> stored;  // the value that goes to each output
  int summed = -1;          // the output, if any, that is the sum over the axes where it has no stride
};

/// From any strides to any others.
struct Copy {};

/// A step of the optimiser on its output, a parameter. Its input is the gradient, laid out alike.
struct Update {};

/// Only the means and variances of a normalisation.
struct Measure {
  graph::Normalize of;
};

/// Past this, storing a gradient costs little beside computing it, and the kernel may want to sum in parts.
constexpr int64_t kMostUpdateDepth = 256;

/// What a product does to each result while that is still in a register, in this order. Operands are places
/// in the instruction's inputs.
struct Epilogue {
  static constexpr int kAbsent = -1;

  int bias = kAbsent;    // one value per column
  int addend = kAbsent;  // laid out as the output
  bool relu = false;
  int gate = kAbsent;   // laid out as the output
  float cap = 0;        // of the ReLU or the gate, as in ReLU6; 0 for none
  bool update = false;  // the result is a gradient, and the output the parameter that is stepped by it

  bool operator==(const Epilogue&) const = default;
};

/// A primitive's operands are row-major, except that Map, Cast, Reduce, Gather, Scatter, MatMul and attention
/// take any strides (but the last two write columns of stride 1), and that Scatter works in place on its
/// output.
struct Instruction {
  std::variant<Chain, Copy, Update, Measure, graph::Primitive> work;
  std::vector<Access> inputs;
  std::vector<Access> outputs;
  Epilogue epilogue;
  int32_t origin = 0;
  uint64_t places_from = 0;  // a bit for each batch input that its indices depend on
  int64_t first_draw = 0;    // of its stream, where it makes random numbers for a piece of the batch
  int32_t kin = -1;          // if it has one, others with the same differ only in where their operands are
  /// If a convolution's features would be unpooled through this, it takes the values in their stead, and
  /// their places as its last input.
  std::optional<graph::Window> unpools = std::nullopt;

  template <class P>
  const P* as() const {
    const auto* primitive = std::get_if<graph::Primitive>(&work);
    return primitive != nullptr ? std::get_if<P>(primitive) : nullptr;
  }

  /// The input that holds indices, which may turn out to be out of range; null if there is none.
  const Access* places() const;
};

struct PlanInput {
  int32_t index = 0;  // as in graph::Input
  std::string name;
  Access access;  // row-major
};

struct PlanOutcome {
  graph::Role role = graph::Role::kOutput;
  int32_t state = -1;
  Access access;  // row-major
};

/// Pieces of the batch that run side by side, each on a thread of its own. Their steps follow one another.
struct Wave {
  size_t first = 0;
  size_t lanes = 0;
  size_t lane_steps = 0;

  size_t end() const { return first + lanes * lane_steps; }
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Instruction> setup;  // run once, before the first run
  std::vector<Instruction> steps;
  std::vector<Wave> waves;        // among the steps, in order
  std::vector<PlanInput> inputs;  // only those that are read
  std::vector<PlanOutcome> outcomes;
  std::vector<std::string> origins;
  int64_t arena_bytes = 0;
  int64_t constant_bytes = 0;

  /// Whether the access touches each element of its buffer once.
  bool covers(const Access& access) const;
  /// The float that it repeats, if that is known.
  std::optional<float> number(const Access& access) const;
};

/// Such as "matmul+bias+relu".
std::string name_of(const Instruction& instruction);
/// Of matrix products and convolutions; 0 for all else.
int64_t flops_of(const Instruction& instruction);
std::string to_text(const Plan& plan);

}  // namespace redpoll::compile
