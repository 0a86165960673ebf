#include "device/formats/bundle/verify_bundle.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "device/formats/bundle/method_runner.h"

namespace redpoll {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double error_between(double expected, double actual) {
  if (expected == actual || (std::isnan(expected) && std::isnan(actual))) return 0;
  return std::isfinite(expected) && std::isfinite(actual) ? std::abs(expected - actual) : kInfinity;
}

// A double cannot tell large integers apart.
double error_between(int64_t expected, int64_t actual) {
  const auto [low, high] = std::minmax(expected, actual);
  return static_cast<double>(static_cast<uint64_t>(high) - static_cast<uint64_t>(low));
}

Shape position_of(size_t element, const Shape& shape) {
  Shape position(shape.size());
  auto rest = static_cast<int64_t>(element);
  for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) position[axis] = rest % shape[axis];
  return position;
}

void add_error(CaseResult& result, double error, const std::string& mismatch) {
  result.largest_error = std::max(result.largest_error, error);
  if (result.passed()) result.mismatch = mismatch;
}

template <class Wide>
void compare_elements(size_t output, const Tensor& expected, const Tensor& actual, const Tolerance& tolerance,
                      CaseResult& result) {
  const Tensor wide_expected(expected.view(), dtype_of<Wide>());
  const Tensor wide_actual(actual.view(), dtype_of<Wide>());
  const std::span<const Wide> wanted = wide_expected.as<Wide>();
  const std::span<const Wide> got = wide_actual.as<Wide>();
  for (size_t i = 0; i < got.size(); ++i) {
    const double error = error_between(wanted[i], got[i]);
    result.largest_error = std::max(result.largest_error, error);
    const double allowed = tolerance.atol + tolerance.rtol * std::abs(static_cast<double>(got[i]));
    if (error == 0 || (error <= allowed && error < kInfinity) || !result.passed()) continue;
    result.mismatch = text("output ", output, " at ", position_of(i, actual.shape()), " should be ",
                           wanted[i], ", but is ", got[i]);
  }
}

void compare(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual,
             const Tolerance& tolerance, CaseResult& result) {
  if (expected.size() != actual.size()) {
    return add_error(
        result, kInfinity,
        text("the case expects ", expected.size(), " outputs, but the method gives ", actual.size()));
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    if (expected[i].dtype() != actual[i].dtype() || expected[i].shape() != actual[i].shape()) {
      add_error(result, kInfinity,
                text("output ", i, " should be ", expected[i].dtype(), expected[i].shape(), ", but is ",
                     actual[i].dtype(), actual[i].shape()));
    } else if (is_floating(actual[i].dtype())) {
      compare_elements<double>(i, expected[i], actual[i], tolerance, result);
    } else {
      compare_elements<int64_t>(i, expected[i], actual[i], {0, 0}, result);
    }
  }
}

Status check_bound(std::string_view name, double bound) {
  if (std::isfinite(bound) && bound >= 0) return {};
  return invalid(name, " should be a finite number from 0, but is ", bound);
}

}  // namespace

Result<std::vector<CaseResult>> verify_bundle(const Bundle& bundle, const Tolerance& tolerance,
                                              const ExternalTensors& external) {
  RP_TRY(check_bound("rtol", tolerance.rtol));
  RP_TRY(check_bound("atol", tolerance.atol));
  std::vector<CaseResult> results;
  for (const BundleSuite& suite : bundle.suites) {
    if (suite.cases.empty()) continue;
    auto runner = RP_TRY(bundle::MethodRunner::create(bundle.program, suite.method, external));
    for (int64_t index = 0; index < std::ssize(suite.cases); ++index) {
      const BundleCase& one = suite.cases[index];
      const std::vector<Tensor> outputs =
          RP_TRY(runner.run(one.inputs).within("method ", quote(suite.method), ", case ", index));
      results.push_back({suite.method, index});
      compare(one.expected, outputs, tolerance, results.back());
    }
  }
  if (results.empty()) return invalid("the bundle has no test case, so there is nothing to verify");
  return results;
}

}  // namespace redpoll
