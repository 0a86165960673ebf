#include "engine/kernels/elementwise/integers.h"

#include <algorithm>
#include <array>

namespace redpoll::kernels {
namespace {

uint64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1U, square *= square) {
    if ((bits & 1U) != 0) result *= square;
  }
  return result;
}

int64_t read(const void* data, Index offset, bool integer) {
  if (integer) return static_cast<const int64_t*>(data)[offset];
  const float value = static_cast<const float*>(data)[offset];
  return value > -0x1p63F && value < 0x1p63F ? static_cast<int64_t>(value) : INT64_MIN;  // as PyTorch on x86
}

}  // namespace

int64_t apply(Function function, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const auto wrapped = [](uint64_t value) { return static_cast<int64_t>(value); };
  using enum Function;
  switch (function) {
    case kNegate: return wrapped(0 - x);
    case kAbs: return a < 0 ? wrapped(0 - x) : a;
    case kRelu: return std::max<int64_t>(a, 0);
    case kAdd: return wrapped(x + y);
    case kSubtract: return wrapped(x - y);
    case kMultiply: return wrapped(x * y);
    case kDivide: return b == 0 || b == -1 ? wrapped(x * y) : a / b;
    case kFmod: return b == 0 || b == -1 ? 0 : a % b;
    case kPower: return wrapped(integer_power(a, b));
    case kMaximum: return std::max(a, b);
    case kMinimum: return std::min(a, b);
    case kEqual: return a == b ? 1 : 0;
    case kLess: return a < b ? 1 : 0;
    case kLessEqual: return a <= b ? 1 : 0;
    case kBitAnd: return wrapped(x & y);
    case kBitXor: return wrapped(x ^ y);
    default: abort_on_bug("a function of integers", __FILE__, __LINE__);
  }
}

[[gnu::cold]] IntegerMap::IntegerMap(std::optional<Function> function, const std::vector<Layout>& inputs,
                                     const Layout& output)
    : function_(function), integer_{output.is_integer()} {
  std::vector<Strides> strides = {output.strides};
  for (const Layout& input : inputs) {
    strides.push_back(input.strides);
    integer_.push_back(input.is_integer());
  }
  outer_ = LoopNest::over(output.shape, strides, order_of(output.strides));
  inner_ = outer_.take_innermost();
}

void IntegerMap::operator()(const void* const* inputs, void* output) const {
  outer_.for_each<4>([&](const auto& at) {
    for (Index i = 0; i < inner_.size; ++i) {
      std::array<int64_t, 3> in{};
      for (size_t t = 1; t < integer_.size(); ++t)
        in[t - 1] = read(inputs[t - 1], at[t] + i * inner_.strides[t], integer_[t]);
      int64_t result = in[0];
      if (function_ == Function::kSelect) {
        result = in[0] != 0 ? in[1] : in[2];
      } else if (function_) {
        result = apply(*function_, in[0], in[1]);
      }
      const Index offset = at[0] + i * inner_.strides[0];
      if (integer_[0]) {
        static_cast<int64_t*>(output)[offset] = result;
      } else {
        static_cast<float*>(output)[offset] = static_cast<float>(result);
      }
    }
  });
}

}  // namespace redpoll::kernels
