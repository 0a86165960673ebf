#include "runtime/bind.h"

#include <algorithm>

#include "kernels/chain.h"
#include "kernels/conv.h"
#include "kernels/copy.h"
#include "kernels/integers.h"
#include "kernels/matmul.h"
#include "kernels/reduce.h"

namespace redpoll::runtime {
namespace {

using compile::Access;
using kernels::Index;
using kernels::Layout;

Layout layout_of(const Access& access) { return {access.shape, access.strides, access.dtype == graph::kInt}; }

// The addresses of an instruction's operands, which each call keeps.
struct Operands {
  std::vector<Address> in;
  std::vector<Address> out;
  compile::Epilogue stages;

  kernels::Epilogue epilogue(const Frame& frame) const {
    const auto operand = [&](int place) {
      return place == compile::Epilogue::kAbsent ? nullptr : frame.at(in[place]);
    };
    kernels::Epilogue result{operand(stages.bias), operand(stages.addend), stages.relu, operand(stages.gate)};
    if (stages.update) frame.optimizer->fuse(out[0].offset, result);
    return result;
  }
};

// One `bind` for each kind of work. The layouts decide everything here, and the returned call only computes.
class Binder {
 public:
  Binder(const kernels::Loops& loops, const compile::Instruction& instruction, Operands operands)
      : loops_(&loops), in_(instruction.inputs), out_(instruction.outputs), operands_(std::move(operands)) {}

  BoundCall bind(const graph::Primitive& primitive) {
    return std::visit([&](const auto& one) { return bind_primitive(one); }, primitive);
  }

  BoundCall bind(const compile::Copy& /*copy*/) {
    return call([kernel = kernels::Copy(*loops_, layout_of(in_[0]), out_[0].strides)](
                    Frame& f, const Operands& x) { kernel(f.at(x.in[0]), f.at(x.out[0])); });
  }

  BoundCall bind(const compile::Update& /*update*/) {
    return call([count = out_[0].count()](Frame& f, const Operands& x) {
      f.optimizer->update(x.out[0].offset, f.at(x.in[0]), f.at(x.out[0]), count);
    });
  }

  BoundCall bind(const compile::Chain& chain) {
    std::vector<Strides> strides;
    for (const Access& input : in_) strides.push_back(input.strides);
    return with_scratch(kernels::Chain(*loops_, chain, out_[0].shape, strides),
                        [](const auto& kernel, Frame& f, const Operands& x) {
                          std::array<const float*, compile::Chain::kMostInputs> inputs;
                          std::array<float*, compile::Chain::kMostSteps> outputs;
                          for (size_t i = 0; i < x.in.size(); ++i) inputs[i] = f.at(x.in[i]);
                          for (size_t i = 0; i < x.out.size(); ++i) outputs[i] = f.at(x.out[i]);
                          kernel(inputs.data(), outputs.data(), f.scratch);
                        });
  }

 private:
  template <class Body>
  BoundCall call(Body body, Index scratch_floats = 0) {
    return {
        [body = std::move(body), operands = std::move(operands_)](Frame& frame) { body(frame, operands); },
        scratch_floats};
  }

  template <class Kernel, class Body>
  BoundCall with_scratch(Kernel kernel, Body body) {
    const Index scratch_floats = kernel.scratch_floats();
    return call([kernel = std::move(kernel), body](Frame& f, const Operands& x) { body(kernel, f, x); },
                scratch_floats);
  }

  // For kernels that run along the last axis of floats or integers: `body(input, rows, columns, output)`.
  template <class Body>
  BoundCall along_rows(Body body) {
    const Index columns = in_[0].shape.back();
    return call([body, columns, rows = in_[0].count() / columns, integer = in_[0].dtype == graph::kInt](
                    Frame& f, const Operands& x) {
      if (integer) return body(f.at<int64_t>(x.in[0]), rows, columns, f.at<void>(x.out[0]));
      body(f.at(x.in[0]), rows, columns, f.at<void>(x.out[0]));
    });
  }

  BoundCall integer_map(std::optional<graph::Function> function) {
    std::vector<Layout> inputs;
    for (const Access& input : in_) inputs.push_back(layout_of(input));
    return call(
        [kernel = kernels::IntegerMap(function, inputs, layout_of(out_[0]))](Frame& f, const Operands& x) {
          std::array<const void*, 3> pointers{};
          for (size_t i = 0; i < x.in.size(); ++i) pointers[i] = f.at(x.in[i]);
          kernel(pointers.data(), f.at(x.out[0]));
        });
  }

  // Leaves and views have become strides.
  BoundCall bind_primitive(const auto& /*primitive*/) {
    abort_on_bug("a primitive that computes", __FILE__, __LINE__);
  }

  BoundCall bind_primitive(const graph::Map& map) { return integer_map(map.function); }
  BoundCall bind_primitive(const graph::Cast& /*cast*/) { return integer_map(std::nullopt); }

  BoundCall bind_primitive(const graph::Uniform& uniform) {
    return call(
        [loops = loops_, stream = uniform.stream, count = out_[0].count()](Frame& f, const Operands& x) {
          loops->uniform(f.random.at(static_cast<uint64_t>(stream)), f.at(x.out[0]), count);
        });
  }

  BoundCall bind_primitive(const graph::Reduce& reduce) {
    return call([kernel = kernels::Reduce(*loops_, reduce.kind, layout_of(in_[0]), layout_of(out_[0]))](
                    Frame& f, const Operands& x) { kernel(f.at(x.in[0]), f.at(x.out[0])); });
  }

  BoundCall bind_primitive(const graph::Scan& scan) {
    return along_rows([scan]<class T>(T* x, Index rows, Index columns, void* out) {
      kernels::scan_rows<T>(scan.kind, scan.reverse, x, rows, columns, static_cast<T*>(out));
    });
  }

  BoundCall bind_primitive(const graph::ArgMax& /*argmax*/) {
    return along_rows([]<class T>(T* x, Index rows, Index columns, void* out) {
      kernels::argmax_rows<T>(x, rows, columns, static_cast<int64_t*>(out));
    });
  }

  BoundCall bind_primitive(const graph::ArgSort& sort) {
    return along_rows([sort]<class T>(T* x, Index rows, Index columns, void* out) {
      kernels::argsort_rows<T>(sort.descending, x, rows, columns, static_cast<int64_t*>(out));
    });
  }

  BoundCall bind_primitive(const graph::Gather& gather) {
    const kernels::Indexing kernel(*loops_, gather.axis, layout_of(in_[0]), layout_of(in_[1]),
                                   layout_of(out_[0]));
    return call([kernel](Frame& f, const Operands& x) {
      f.fault = kernel.gather(f.at(x.in[0]), f.at<int64_t>(x.in[1]), f.at(x.out[0]));
    });
  }

  BoundCall bind_primitive(const graph::Scatter& scatter) {
    const kernels::Indexing kernel(*loops_, scatter.axis, layout_of(out_[0]), layout_of(in_[0]),
                                   layout_of(in_[1]));
    return call([kernel, add = scatter.add](Frame& f, const Operands& x) {
      f.fault = kernel.scatter(f.at(x.in[1]), f.at<int64_t>(x.in[0]), add, f.at(x.out[0]));
    });
  }

  BoundCall bind_primitive(const graph::MatMul& /*matmul*/) {
    return with_scratch(kernels::MatMul(*loops_, layout_of(in_[0]), layout_of(in_[1]), layout_of(out_[0])),
                        [](const auto& kernel, Frame& f, const Operands& x) {
                          kernel(f.at(x.in[0]), f.at(x.in[1]), f.at(x.out[0]), x.epilogue(f), f.scratch);
                        });
  }

  BoundCall bind_primitive(const graph::Conv& conv) {
    const Access& image = conv.pass == graph::ConvPass::kImageGradient ? out_[0] : in_[0];
    const kernels::ConvShape shape{conv.window, image.shape[0], image.shape[3], in_[1].shape[3], conv.groups};
    const auto gradient = [](const auto& kernel, Frame& f, const Operands& x) {
      kernel(f.at(x.in[0]), f.at(x.in[1]), f.at(x.out[0]), f.scratch);
    };
    if (conv.pass == graph::ConvPass::kImageGradient)
      return with_scratch(kernels::ConvImageGradient(*loops_, shape), gradient);
    if (conv.pass == graph::ConvPass::kFilterGradient)
      return with_scratch(kernels::ConvFilterGradient(*loops_, shape), gradient);
    return with_scratch(kernels::ConvForward(*loops_, shape),
                        [](const auto& kernel, Frame& f, const Operands& x) {
                          kernel(f.at(x.in[0]), f.at(x.in[1]), f.at(x.out[0]), x.epilogue(f), f.scratch);
                        });
  }

  kernels::Pooling pooling(const graph::Window& window) const {
    return {window, in_[0].shape[0], in_[0].shape[3]};
  }

  BoundCall bind_primitive(const graph::MaxPool& pool) {
    return call([loops = loops_, shape = pooling(pool.window)](Frame& f, const Operands& x) {
      loops->max_pool(shape, f.at(x.in[0]), f.at(x.out[0]), f.at(x.out[1]));
    });
  }

  BoundCall bind_primitive(const graph::MaxUnpool& pool) {
    return call([loops = loops_, shape = pooling(pool.window)](Frame& f, const Operands& x) {
      loops->max_unpool(shape, f.at(x.in[0]), f.at(x.in[1]), f.at(x.out[0]));
    });
  }

  // `body(normalization, frame, operands)` is given the input, scale and statistics at these addresses.
  template <class Body>
  BoundCall normalization(const graph::Normalize& norm, const std::array<Address, 4>& at, Body body) {
    const Shape& shape = in_[0].shape;
    return call(
        [=](Frame& f, const Operands& x) {
          body({shape[0], shape[1], shape[2], norm.groups, static_cast<float>(norm.epsilon), f.at(at[0]),
                f.at(at[1]), f.at(at[2]), f.at(at[3]), f.scratch},
               f, x);
        },
        kernels::kNormalizationScratch * shape[2]);
  }

  BoundCall bind_primitive(const graph::Normalize& norm) {
    return normalization(norm, {operands_.in[0], operands_.in[1], operands_.out[1], operands_.out[2]},
                         [loops = loops_](const kernels::Normalization& n, Frame& f, const Operands& x) {
                           loops->normalize(n, f.at(x.in[2]), f.at(x.out[0]), x.epilogue(f));
                         });
  }

  BoundCall bind_primitive(const graph::NormalizeGradient& norm) {
    return normalization(
        norm.forward, {operands_.in[1], operands_.in[2], operands_.in[3], operands_.in[4]},
        [loops = loops_](const kernels::Normalization& n, Frame& f, const Operands& x) {
          loops->normalize_gradient(n, f.at(x.in[0]), {f.at(x.out[0]), f.at(x.out[1]), f.at(x.out[2])});
        });
  }

  BoundCall bind_primitive(const graph::Softmax& softmax) {
    const Index columns = in_[0].shape.back();
    return call(
        [loops = loops_, columns, rows = in_[0].count() / columns, softmax](Frame& f, const Operands& x) {
          loops->softmax(f.at(x.in[0]), rows, columns, softmax.log, f.at(x.out[0]));
        });
  }

  BoundCall bind_primitive(const graph::LogLikelihood& /*likelihood*/) {
    return call([loops = loops_, classes = in_[0].shape.back(), rows = in_[1].count()](Frame& f,
                                                                                       const Operands& x) {
      const int64_t* labels = f.at<int64_t>(x.in[1]);
      const int64_t* bad =
          std::find_if(labels, labels + rows, [&](int64_t label) { return label < 0 || label >= classes; });
      if (bad != labels + rows) {
        f.fault = {*bad, classes};
      } else {
        loops->log_likelihood(f.at(x.in[0]), labels, rows, classes, f.at(x.out[0]), f.at(x.out[1]));
      }
    });
  }

  const kernels::Loops* loops_;
  const std::vector<Access>& in_;
  const std::vector<Access>& out_;
  Operands operands_;
};

}  // namespace

BoundCall bind_instruction(const kernels::Loops& loops, const compile::Instruction& instruction,
                           std::vector<Address> inputs, std::vector<Address> outputs) {
  Binder binder(loops, instruction, {std::move(inputs), std::move(outputs), instruction.epilogue});
  return std::visit([&](const auto& work) { return binder.bind(work); }, instruction.work);
}

}  // namespace redpoll::runtime
