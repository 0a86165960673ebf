#include "device/formats/bundle/bundle.h"

#include <set>

#include "base/overloaded.h"
#include "base/utf8.h"
#include "bpte_generated.h"
#include "device/formats/allowance.h"
#include "device/formats/pte/tensors.h"
#include "device/formats/sniff.h"

namespace redpoll {
namespace {

namespace bundled = bpte::stored;
using Values = flatbuffers::Vector<flatbuffers::Offset<bundled::Value>>;

// Cases may share a tensor's bytes, so each use is paid for.
constexpr uint64_t kMaxBundleGrowth = 16;
constexpr size_t kMaxSuites = 1000;  // since each opens the program again

Result<BundleValue> read_value(const bundled::Value& value, Allowance& allowance) {
  RP_TRY(allowance.spend(sizeof(BundleValue)));
  if (const auto* number = value.val_as_Int()) return BundleValue(number->int_val());
  if (const auto* flag = value.val_as_Bool()) return BundleValue(flag->bool_val());
  if (const auto* number = value.val_as_Double()) return BundleValue(number->double_val());
  const bundled::Tensor* tensor = value.val_as_Tensor();
  if (tensor == nullptr) return invalid("damaged: it is empty or of an unknown kind");
  const pte::TensorInfo info =
      RP_TRY(pte::read_layout(tensor->scalar_type(), tensor->sizes(), tensor->dim_order()));
  // ExecuTorch stores the whole storage of a view.
  const ByteView elements = RP_TRY(slice_bytes(view_of(tensor->data()), 0, info.byte_size(), "the tensor"));
  RP_TRY(allowance.spend(elements.size()));
  return BundleValue(RP_TRY(pte::tensor_from(info, elements)));
}

Result<std::vector<BundleValue>> read_values(const Values* stored_values, std::string_view kind,
                                             Allowance& allowance) {
  std::vector<BundleValue> values;
  for (const bundled::Value* value : tables_of(stored_values))
    values.push_back(RP_TRY(read_value(*value, allowance).within(kind, " ", values.size())));
  return values;
}

Result<BundleCase> read_case(const bundled::Case& stored_case, Allowance& allowance) {
  BundleCase one;
  one.inputs = RP_TRY(read_values(stored_case.inputs(), "input", allowance));
  for (BundleValue& value :
       RP_TRY(read_values(stored_case.expected_outputs(), "expected output", allowance))) {
    auto* tensor = std::get_if<Tensor>(&value);
    if (tensor == nullptr) return unsupported("expected output ", one.expected.size(), " is not a tensor");
    one.expected.push_back(std::move(*tensor));
  }
  return one;
}

}  // namespace

std::string describe(const Tensor& tensor) { return text(tensor.dtype(), tensor.shape()); }

std::string describe(const BundleValue& value) {
  return std::visit(Overloaded{[](const Tensor& tensor) { return describe(tensor); },
                               [](bool flag) { return std::string(flag ? "True" : "False"); },
                               [](int64_t number) { return text("the integer ", number); },
                               [](double number) { return text("the float ", number); }},
                    value);
}

Result<Bundle> read_bundle(ByteView bytes) {
  if (format_of(bytes) == "pte")
    return invalid("this is a plain .pte, without test cases; `redpoll bundle` adds them");
  RP_TRY(check_identifier(bytes, bundled::BundledProgramIdentifier(), "a bundled program", "the bundle"));
  const auto file = RP_TRY(
      Verified<bundled::BundledProgram>::open(bytes, bundled::BundledProgramIdentifier(), "the bundle"));
  const bundled::BundledProgram& root = file.root();
  if (root.version() > kBundleVersion) {
    return unsupported("the bundle has version ", root.version(), ", but this release reads only up to ",
                       kBundleVersion, "; upgrade Redpoll");
  }
  if (length_of(root.method_test_suites()) > kMaxSuites)
    return invalid("there are cases for more than ", kMaxSuites, " methods");
  const ByteView program = view_of(root.program());
  if (program.empty()) return invalid("damaged: the bundle holds no program");

  Bundle result{{program.begin(), program.end()}, {}};
  Allowance allowance(kMaxBundleGrowth * bytes.size());
  std::set<std::string_view> methods;
  for (const bundled::Suite* stored_suite : tables_of(root.method_test_suites())) {
    const std::string_view method = view_of(stored_suite->method_name());
    RP_TRY(allowance.spend(method.size()));
    RP_TRY(check_utf8(method, "a method's name"));
    if (!methods.insert(method).second) return invalid("damaged: method ", quote(method), " is listed twice");
    std::vector<BundleCase> cases;
    for (const bundled::Case* one : tables_of(stored_suite->test_cases()))
      cases.push_back(
          RP_TRY(read_case(*one, allowance).within("method ", quote(method), ", case ", cases.size())));
    result.suites.push_back({std::string(method), std::move(cases)});
  }
  return result;
}

}  // namespace redpoll
