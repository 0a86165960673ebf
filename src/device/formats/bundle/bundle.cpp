#include "device/formats/bundle/bundle.h"

#include "base/overloaded.h"

namespace redpoll {

std::string describe(const Tensor& tensor) { return text(tensor.dtype(), tensor.shape()); }

std::string describe(const BundleValue& value) {
  return std::visit(Overloaded{[](const Tensor& tensor) { return describe(tensor); },
                               [](bool flag) { return std::string(flag ? "True" : "False"); },
                               [](int64_t number) { return text("the integer ", number); },
                               [](double number) { return text("the float ", number); }},
                    value);
}

}  // namespace redpoll
