// A plan, the compiler's output: a flat list of instructions, each one kernel call over strided accesses to
// buffers.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/compile/storage.h"
#include "engine/graph/graph.h"

namespace redpoll::compile {

/// Where a buffer lives.
enum class Space : uint8_t {
  kArena,     // a temporary, live for part of one run
  kState,     // the trainer's; shared by all its plans
  kConstant,  // the plan's; given, or computed once by `Plan::setup`
};

using BufferId = int32_t;

struct Buffer {
  Space space = Space::kArena;
  int64_t bytes = 0;
  int32_t state = -1;                     // its index, if its space is kState
  std::shared_ptr<const Tensor> content;  // of a given constant
  int64_t offset = 0;  // in bytes within its space; the trainer chooses the offsets of state
};

/// A strided view of a buffer: an operand or a result of an instruction.
struct Access {
  BufferId buffer = -1;
  int64_t offset = 0;  // in elements
  DType dtype = graph::kFloat;
  Shape shape;
  Strides strides;

  int64_t count() const { return element_count(shape); }
  int64_t bytes() const { return count() * element_bytes(dtype); }
  bool is_row_major() const { return strides == row_major_strides(shape); }
  bool operator==(const Access&) const = default;
};

Access permuted(Access access, const AxisOrder& order);
Access sliced(Access access, const graph::Range& range);

/// Fused elementwise functions of floats, applied a tile at a time so that intermediate values stay in cache.
/// All accesses have one shape, and until `fuse_outputs` the outputs are row-major. Values are numbered:
/// first the inputs, then the steps' results.
struct Chain {
  static constexpr size_t kMaxInputs = 16;
  static constexpr size_t kMaxOutputs = 16;
  static constexpr size_t kMaxSteps = 48;

  struct Step {
    graph::Function function;
    std::vector<int> operands;
  };
  std::vector<Step> steps;
  std::vector<int> stored;  // the value that goes to each output
  int summed = -1;          // the output, if any, that is the sum over the axes where it has no stride
};

/// Copies a tensor from any strides to any others.
struct Copy {};

/// The optimiser's update of its output, a parameter. Its input is the gradient, in the same layout.
struct Update {};

/// Computes only the means and variances of a normalisation.
struct Measure {
  graph::Normalize of;
};

/// Rounds floats to bfloat16, two to each float of its output; or widens those again.
struct Narrow {
  bool widens = false;
};

/// The largest depth (K) of a product that is fused with its update. Past it, storing the gradient costs
/// little beside computing it, and the kernel may want to sum in parts.
constexpr int64_t kMaxUpdateDepth = 256;

/// What a kernel does to each result while that is still in a register, in this order. The operands are
/// indices into the instruction's inputs.
struct Epilogue {
  static constexpr int kAbsent = -1;

  int bias = kAbsent;    // one value per column
  int addend = kAbsent;  // laid out as the output
  bool relu = false;
  int gate = kAbsent;   // laid out as the output; zeroes the result where it is <= 0, as ReLU's gradient
  float cap = 0;        // of the ReLU or the gate, as in ReLU6; 0 for none
  bool update = false;  // the result is a gradient, which updates the output instead of being stored

  bool operator==(const Epilogue&) const = default;
};

/// One kernel call. A primitive's operands are row-major, except that Map, Cast, Reduce, Gather, Scatter,
/// MatMul, attention and Rotary take any strides (but the last three write columns of stride 1). Scatter
/// works in place on its output.
struct Instruction {
  std::variant<Chain, Copy, Update, Measure, Narrow, graph::Primitive> work;
  std::vector<Access> inputs;
  std::vector<Access> outputs;
  Epilogue epilogue;
  int32_t origin = 0;        // in `Plan::origins`
  bool is_backward = false;  // it comes after the loss in the graph
  bool is_repeated = false;  // it recomputes what the forward pass dropped
  /// A bit for each batch input that its indices depend on, so that an error can name the input.
  uint64_t index_sources = 0;
  /// For random numbers in a micro-batch: the position in the stream of its first number.
  int64_t first_draw = 0;
  /// Instructions with the same id share one prepared kernel; only their addresses differ. -1 for none.
  int32_t kernel_id = -1;
  /// Set by `fuse_unpools` on a convolution's gradient. It then reads the pooled gradient instead of the
  /// unpooled one, and the pool's argmax indices as its last input.
  std::optional<graph::Window> unpools = std::nullopt;

  /// Its work, if that is a P: a primitive, or one of the five kinds above.
  template <class P>
  const P* as() const {
    if constexpr (std::is_constructible_v<graph::Primitive, P>) {
      return std::get_if<P>(std::get_if<graph::Primitive>(&work));
    } else {
      return std::get_if<P>(&work);
    }
  }
  template <class... Kinds>
  bool is() const {
    return ((as<Kinds>() != nullptr) || ...);
  }

  /// The input that holds indices, which may turn out to be out of range; null if there is none.
  const Access* indices() const;
  /// The size of the axis that those index.
  int64_t index_bound() const;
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

/// Micro-batches that run in parallel, one on each thread. From `first` on, `Plan::steps` has `branch_steps`
/// instructions for each branch, one branch after another.
struct ParallelSection {
  size_t first = 0;
  size_t branches = 0;
  size_t branch_steps = 0;

  size_t end() const { return first + branches * branch_steps; }
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Instruction> setup;         // run once, before the first run
  std::vector<Instruction> steps;         // run each time
  std::vector<ParallelSection> sections;  // among the steps, in order
  std::vector<PlanInput> inputs;          // only those that are read
  std::vector<PlanOutcome> outcomes;
  std::vector<std::string> origins;
  int64_t arena_bytes = 0;
  int64_t constant_bytes = 0;
  int64_t forced_pieces = 1;  // the micro-batches that a memory budget took

  /// Whether the access touches each element of its buffer once.
  bool covers(const Access& access) const;
  /// The float that the access repeats, if it is a known scalar constant.
  std::optional<float> number(const Access& access) const;
};

/// Such as "matmul+bias+relu".
std::string name_of(const Instruction& instruction);
/// Floating-point operations of matrix products, attention and convolutions; 0 for all else.
int64_t flops_of(const Instruction& instruction);
/// What `redpoll bench --plan` prints. An access reads "@arena offset+element offset[shape]/[strides]".
std::string to_text(const Plan& plan);

/// The shape with the fewest axes that gives both when neighbouring axes are merged: [6, 4] and [2, 12] give
/// [2, 3, 4]. Two chains can be fused over it.
std::optional<Shape> common_refinement(Shape a, Shape b);

/// The same access, with its axes split into such a shape.
Access refined(const Access& access, const Shape& shape);

}  // namespace redpoll::compile
