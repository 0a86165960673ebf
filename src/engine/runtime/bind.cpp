#include "engine/runtime/bind.h"

#include <algorithm>

#include "engine/kernels/conv/conv.h"
#include "engine/kernels/conv/pool.h"
#include "engine/kernels/conv/pooled_gradient.h"
#include "engine/kernels/elementwise/chain.h"
#include "engine/kernels/elementwise/copy.h"
#include "engine/kernels/elementwise/integers.h"
#include "engine/kernels/products/attention.h"
#include "engine/kernels/products/matmul.h"
#include "engine/kernels/reductions/normalizer.h"
#include "engine/kernels/reductions/reduce.h"

namespace redpoll::runtime {
namespace {

using compile::Access;
using kernels::Crew;
using kernels::Index;
using kernels::Layout;

Layout layout_of(const Access& access) { return {access.shape, access.strides, access.dtype == graph::kInt}; }

// An instruction's operands while its call runs.
struct Site {
  Frame& frame;
  const Operands& operands;
  const Crew& crew;

  template <class T = float>
  T* in(size_t place) const {
    return frame.at<T>(operands.in[place]);
  }
  template <class T = float>
  T* out(size_t place = 0) const {
    return frame.at<T>(operands.out[place]);
  }

  kernels::Epilogue epilogue() const {
    const compile::Epilogue& stages = operands.stages;
    const auto operand = [&](int place) { return place == compile::Epilogue::kAbsent ? nullptr : in(place); };
    return {operand(stages.bias), operand(stages.addend),
            stages.relu,          operand(stages.gate),
            stages.cap,           stages.update ? &frame.optimizer->stepper() : nullptr};
  }

  // Calls `work(rows)` for each share of the rows of a matrix.
  template <class Work>
  void split_rows(Index rows, Index cost, Work work) const {
    crew.split(cost, [&](const kernels::Share& share) { work(share.of(rows)); });
  }
};

// In floats moved: what an exponential or a random number costs.
constexpr Index kFunctionCost = 4;

// One `bind` for each kind of work. The layouts decide everything here, and the returned call only computes.
class Binder {
 public:
  Binder(const kernels::Loops& loops, const compile::Instruction& instruction)
      : loops_(&loops),
        in_(instruction.inputs),
        out_(instruction.outputs),
        unpools_(instruction.unpools),
        first_draw_(instruction.first_draw),
        updates_(instruction.epilogue.update) {}

  Prepared bind(const graph::Primitive& primitive) {
    return std::visit([&](const auto& one) { return bind_primitive(one); }, primitive);
  }

  Prepared bind(const compile::Copy& /*copy*/) {
    return call([kernel = kernels::Copy(*loops_, layout_of(in_[0]), out_[0].strides)](const Site& x) {
      kernel(x.in(0), x.out(), x.crew);
    });
  }

  Prepared bind(const compile::Update& /*update*/) {
    return call([count = out_[0].count()](const Site& x) {
      x.frame.optimizer->step(x.in(0), x.out(), count, x.crew);
    });
  }

  Prepared bind(const compile::Measure& measure) {
    return with_scratch(normalizer(measure.of), [](const auto& kernel, const Site& x) {
      kernel.measure({x.in(0), nullptr, x.out(0), x.out(1)}, x.crew);
    });
  }

  Prepared bind(const compile::Chain& chain) {
    std::vector<Strides> strides;
    for (const Access& input : in_) strides.push_back(input.strides);
    for (const Access& output : out_) strides.push_back(output.strides);
    return with_scratch(kernels::Chain(*loops_, chain, out_[0].shape, strides),
                        [](const auto& kernel, const Site& x) {
                          std::array<const float*, compile::Chain::kMostInputs> inputs;
                          std::array<float*, compile::Chain::kMostOutputs> outputs;
                          for (size_t i = 0; i < x.operands.in.size(); ++i) inputs[i] = x.in(i);
                          for (size_t i = 0; i < x.operands.out.size(); ++i) outputs[i] = x.out(i);
                          kernel(inputs.data(), outputs.data(), x.crew);
                        });
  }

 private:
  template <class Body>
  Prepared call(Body body, kernels::Scratch scratch = {}) {
    return {[body = std::move(body)](Frame& frame, const Operands& operands, const Crew& crew) {
              body(Site{frame, operands, crew});
            },
            scratch};
  }

  template <class Kernel, class Body>
  Prepared with_scratch(Kernel kernel, const Body& body) {
    const kernels::Scratch scratch = kernel.scratch();
    return call([kernel = std::move(kernel), body](const Site& x) { body(kernel, x); }, scratch);
  }

  // For kernels that run along the last axis of floats or integers: `body(input, rows, columns, output)`.
  template <class Body>
  Prepared along_rows(Body body) {
    const Index columns = in_[0].shape.back();
    return call([body, columns, rows = in_[0].count() / columns,
                 integer = in_[0].dtype == graph::kInt](const Site& x) {
      if (integer) return body(x.in<int64_t>(0), rows, columns, x.out<void>());
      body(x.in(0), rows, columns, x.out<void>());
    });
  }

  Prepared integer_map(std::optional<graph::Function> function) {
    std::vector<Layout> inputs;
    for (const Access& input : in_) inputs.push_back(layout_of(input));
    return call([kernel = kernels::IntegerMap(function, inputs, layout_of(out_[0]))](const Site& x) {
      std::array<const void*, 3> pointers{};
      for (size_t i = 0; i < x.operands.in.size(); ++i) pointers[i] = x.in(i);
      kernel(pointers.data(), x.out());
    });
  }

  // Leaves and views have become strides.
  Prepared bind_primitive(const auto& /*primitive*/) {
    abort_on_bug("a primitive that computes", __FILE__, __LINE__);
  }

  Prepared bind_primitive(const graph::Map& map) { return integer_map(map.function); }
  Prepared bind_primitive(const graph::Cast& /*cast*/) { return integer_map(std::nullopt); }

  Prepared bind_primitive(const graph::Uniform& uniform) {
    return call([loops = loops_, stream = uniform.stream, first = first_draw_,
                 count = out_[0].count()](const Site& x) {
      const uint64_t key = x.frame.random.at(static_cast<uint64_t>(stream));
      x.split_rows(count, count * kFunctionCost, [&](kernels::Range part) {
        loops->uniform(key, first + part.first, part.size(), x.out() + part.first);
      });
    });
  }

  Prepared bind_primitive(const graph::Reduce& reduce) {
    return with_scratch(kernels::Reduce(*loops_, reduce.kind, layout_of(in_[0]), layout_of(out_[0])),
                        [](const auto& kernel, const Site& x) { kernel(x.in(0), x.out(), x.crew); });
  }

  Prepared bind_primitive(const graph::Scan& scan) {
    return along_rows([scan]<class T>(T* x, Index rows, Index columns, void* out) {
      kernels::scan_rows<T>(scan.kind, scan.reverse, x, rows, columns, static_cast<T*>(out));
    });
  }

  Prepared bind_primitive(const graph::ArgMax& /*argmax*/) {
    return along_rows([]<class T>(T* x, Index rows, Index columns, void* out) {
      kernels::argmax_rows<T>(x, rows, columns, static_cast<int64_t*>(out));
    });
  }

  Prepared bind_primitive(const graph::ArgSort& sort) {
    return along_rows([sort]<class T>(T* x, Index rows, Index columns, void* out) {
      kernels::argsort_rows<T>(sort.descending, x, rows, columns, static_cast<int64_t*>(out));
    });
  }

  Prepared bind_primitive(const graph::Gather& gather) {
    const kernels::Indexing kernel(*loops_, gather.axis, layout_of(in_[0]), layout_of(in_[1]),
                                   layout_of(out_[0]));
    return call(
        [kernel](const Site& x) { x.frame.fault = kernel.gather(x.in(0), x.in<int64_t>(1), x.out()); });
  }

  Prepared bind_primitive(const graph::Scatter& scatter) {
    const kernels::Indexing kernel(*loops_, scatter.axis, layout_of(out_[0]), layout_of(in_[0]),
                                   layout_of(in_[1]));
    return call([kernel, add = scatter.add, count = out_[0].count()](const Site& x) {
      if (!x.operands.stages.update) {
        x.frame.fault = kernel.scatter(x.in(1), x.in<int64_t>(0), add, x.out());
        return;
      }
      x.frame.optimizer->sparse_step(x.out(), count, x.crew, [&](float scale, float* target) {
        x.frame.fault = kernel.scatter_scaled(x.in(1), x.in<int64_t>(0), scale, target);
      });
    });
  }

  Prepared bind_primitive(const graph::MatMul& /*matmul*/) {
    return with_scratch(
        kernels::MatMul(*loops_, layout_of(in_[0]), layout_of(in_[1]), layout_of(out_[0]), updates_),
        [](const auto& kernel, const Site& x) { kernel(x.in(0), x.in(1), x.out(), x.epilogue(), x.crew); });
  }

  Prepared bind_primitive(const graph::Conv& conv) {
    const Access& image = conv.pass == graph::ConvPass::kImageGradient ? out_[0] : in_[0];
    const kernels::ConvShape shape{conv.window, image.shape[0], image.shape[3], in_[1].shape[3], conv.groups};
    if (unpools_) {
      return with_scratch(kernels::WinnersGradient(*loops_, conv.pass, shape, *unpools_),
                          [](const auto& kernel, const Site& x) {
                            kernel(x.in(0), x.in(1), x.in(x.operands.in.size() - 1), x.out(), x.epilogue(),
                                   x.crew);
                          });
    }
    const std::shared_ptr kernel = kernels::Convolution::create(*loops_, conv.pass, shape, updates_);
    return call([kernel](const Site& x) { kernel->run(x.in(0), x.in(1), x.out(), x.epilogue(), x.crew); },
                kernel->scratch());
  }

  kernels::MaxPool pooling(const graph::Window& window) const {
    return {*loops_, window, in_[0].shape[0], in_[0].shape[3]};
  }

  Prepared bind_primitive(const graph::MaxPool& pool) {
    return call(
        [kernel = pooling(pool.window)](const Site& x) { kernel.pool(x.in(0), x.out(0), x.out(1), x.crew); });
  }

  Prepared bind_primitive(const graph::MaxUnpool& pool) {
    return call(
        [kernel = pooling(pool.window)](const Site& x) { kernel.unpool(x.in(0), x.in(1), x.out(), x.crew); });
  }

  kernels::Normalizer normalizer(const graph::Normalize& norm) const {
    const Shape& shape = in_[0].shape;
    return {*loops_, {shape[0], shape[1], shape[2], norm.groups, static_cast<float>(norm.epsilon)}};
  }

  Prepared bind_primitive(const graph::Normalize& norm) {
    return with_scratch(normalizer(norm), [](const auto& kernel, const Site& x) {
      kernel.normalize({x.in(0), x.in(1), x.out(1), x.out(2)}, x.in(2), x.out(0), x.epilogue(), x.crew);
    });
  }

  Prepared bind_primitive(const graph::Renormalize& norm) {
    return with_scratch(normalizer(norm.forward), [](const auto& kernel, const Site& x) {
      kernel.renormalize({x.in(0), x.in(1), x.in(3), x.in(4)}, x.in(2), x.out(), x.epilogue(), x.crew);
    });
  }

  Prepared bind_primitive(const graph::NormalizeGradient& norm) {
    return with_scratch(normalizer(norm.forward), [](const auto& kernel, const Site& x) {
      kernel.differentiate({x.in(1), x.in(2), x.in(3), x.in(4)}, x.in(0), {x.out(0), x.out(1), x.out(2)},
                           x.crew);
    });
  }

  // In either pass, the inputs and then the outputs are the kernel's operands in order, less absent masks.
  Prepared attention(const graph::Attention& attention) {
    using Kernel = kernels::Attention;
    std::vector<size_t> roles;
    std::array<std::optional<Layout>, Kernel::kOperands> layouts;
    for (size_t role = 0, i = 0; i < in_.size() + out_.size(); ++role) {
      if ((role == Kernel::kBias && !attention.has_bias) || (role == Kernel::kKeep && !attention.has_keep))
        continue;
      roles.push_back(role);
      layouts[role] = layout_of(i < in_.size() ? in_[i] : out_[i - in_.size()]);
      ++i;
    }
    return with_scratch(Kernel(*loops_, layouts, static_cast<float>(attention.scale)),
                        [roles](const auto& kernel, const Site& x) {
                          const size_t inputs = x.operands.in.size();
                          Kernel::Pointers pointers{};
                          for (size_t i = 0; i < roles.size(); ++i)
                            pointers[roles[i]] = i < inputs ? x.in(i) : x.out(i - inputs);
                          kernel(pointers, x.crew);
                        });
  }

  Prepared bind_primitive(const graph::Attention& forward) { return attention(forward); }
  Prepared bind_primitive(const graph::AttentionGradient& gradient) { return attention(gradient.forward); }

  Prepared bind_primitive(const graph::Softmax& softmax) {
    const Index columns = in_[0].shape.back();
    return call([loops = loops_, columns, rows = in_[0].count() / columns, softmax](const Site& x) {
      x.split_rows(rows, rows * columns * kFunctionCost, [&](kernels::Range part) {
        const Index start = part.first * columns;
        loops->softmax(x.in(0) + start, part.size(), columns, softmax.log, x.out() + start);
      });
    });
  }

  Prepared bind_primitive(const graph::LogLikelihood& /*likelihood*/) {
    return call([loops = loops_, classes = in_[0].shape.back(), rows = in_[1].count()](const Site& x) {
      const int64_t* labels = x.in<int64_t>(1);
      const int64_t* bad =
          std::find_if(labels, labels + rows, [&](int64_t label) { return label < 0 || label >= classes; });
      if (bad != labels + rows) {
        x.frame.fault = {*bad, classes};
        return;
      }
      x.split_rows(rows, rows * classes * kFunctionCost, [&](kernels::Range part) {
        const Index start = part.first * classes;
        loops->log_likelihood(x.in(0) + start, labels + part.first, part.size(), classes,
                              x.out(0) + part.first, x.out(1) + start);
      });
    });
  }

  const kernels::Loops* loops_;
  const std::vector<Access>& in_;
  const std::vector<Access>& out_;
  const std::optional<graph::Window>& unpools_;
  Index first_draw_;
  bool updates_;
};

}  // namespace

Prepared prepare_kernel(const kernels::Loops& loops, const compile::Instruction& instruction) {
  Binder binder(loops, instruction);
  return std::visit([&](const auto& work) { return binder.bind(work); }, instruction.work);
}

}  // namespace redpoll::runtime
