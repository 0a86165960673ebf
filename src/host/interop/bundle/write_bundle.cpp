#include "host/interop/bundle/write_bundle.h"

#include <map>

#include "bpte_generated.h"
#include "device/formats/bundle/method_runner.h"
#include "device/formats/pte/tensors.h"

namespace redpoll {
namespace {

namespace bundled = bpte::stored;
using bundle::Port;
using flatbuffers::Offset;

constexpr size_t kTensorAlignment = 16;
constexpr size_t kProgramAlignment = 32;

Tensor with_type_of(const Port& port, const Tensor& tensor) {
  return {tensor.view(),
          is_floating(tensor.dtype()) == is_floating(port.dtype) ? port.dtype : tensor.dtype()};
}

// The elements as they lie in the port's order of dimensions. Reading by the inverse order moves them so.
Result<Tensor> in_order_of(const Port& port, const Tensor& tensor) {
  pte::TensorInfo inverse{tensor.dtype(), {}, port.dim_order};
  for (size_t position = 0; position < port.dim_order.size(); ++position) {
    inverse.shape.push_back(tensor.shape()[port.dim_order[position]]);
    inverse.dim_order[port.dim_order[position]] = static_cast<uint8_t>(position);
  }
  return pte::tensor_from(inverse, tensor.bytes());
}

class BundleWriter {
 public:
  Result<Bytes> write(const Bundle& content) {
    std::map<std::string_view, const BundleSuite*> sorted;
    for (const BundleSuite& suite : content.suites) {
      if (!sorted.emplace(suite.method, &suite).second)
        return invalid("method ", quote(suite.method), " is listed twice");
    }
    std::vector<Offset<bundled::Suite>> suites;
    for (const auto& [method, suite] : sorted)
      suites.push_back(RP_TRY(add_suite(content.program, *suite).within("method ", quote(method))));
    const auto program = RP_TRY(add_bytes(content.program, kProgramAlignment));
    builder_.Finish(
        bundled::CreateBundledProgram(builder_, kBundleVersion, builder_.CreateVector(suites), program),
        bundled::BundledProgramIdentifier());
    const ByteView bytes = std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize()));
    return Bytes(bytes.begin(), bytes.end());
  }

 private:
  Result<Offset<bundled::Suite>> add_suite(ByteView program, const BundleSuite& suite) {
    const bundle::Ports ports = RP_TRY(bundle::ports_of(program, suite.method));
    std::vector<Offset<bundled::Case>> cases;
    for (const BundleCase& one : suite.cases)
      cases.push_back(RP_TRY(add_case(ports, one).within("case ", cases.size())));
    const auto name = builder_.CreateString(suite.method);
    return bundled::CreateSuite(builder_, name, builder_.CreateVector(cases));
  }

  Result<Offset<bundled::Case>> add_case(const bundle::Ports& ports, const BundleCase& one) {
    std::vector<BundleValue> given = one.inputs;
    for (size_t i = 0; i < std::min(given.size(), ports.inputs.size()); ++i) {
      if (auto* tensor = std::get_if<Tensor>(&given[i])) *tensor = with_type_of(ports.inputs[i], *tensor);
    }
    RP_TRY(bundle::check_inputs(ports.inputs, given));
    if (one.expected.size() != ports.outputs.size()) {
      return invalid("the case expects ", one.expected.size(), " outputs, but the method gives ",
                     ports.outputs.size());
    }
    std::vector<Offset<bundled::Value>> inputs;
    for (size_t i = 0; i < given.size(); ++i) inputs.push_back(RP_TRY(add_value(ports.inputs[i], given[i])));
    std::vector<Offset<bundled::Value>> outputs;
    for (size_t i = 0; i < ports.outputs.size(); ++i) {
      const Tensor tensor = with_type_of(ports.outputs[i], one.expected[i]);
      RP_TRY(check_tensor(ports.outputs[i], tensor.dtype(), tensor.shape()).within("expected output ", i));
      outputs.push_back(RP_TRY(add_tensor(ports.outputs[i], tensor)));
    }
    return bundled::CreateCaseDirect(builder_, &inputs, &outputs);
  }

  Result<Offset<bundled::Value>> add_value(const Port& port, const BundleValue& value) {
    if (const auto* number = std::get_if<int64_t>(&value)) return wrap(bundled::CreateInt(builder_, *number));
    if (const auto* flag = std::get_if<bool>(&value)) return wrap(bundled::CreateBool(builder_, *flag));
    if (const auto* number = std::get_if<double>(&value))
      return wrap(bundled::CreateDouble(builder_, *number));
    return add_tensor(port, std::get<Tensor>(value));
  }

  Result<Offset<bundled::Value>> add_tensor(const Port& port, const Tensor& tensor) {
    const Tensor ordered = RP_TRY(in_order_of(port, tensor));
    const auto elements = RP_TRY(add_bytes(ordered.bytes(), kTensorAlignment));
    const auto sizes =
        builder_.CreateVector(std::vector<int32_t>(tensor.shape().begin(), tensor.shape().end()));
    return wrap(bundled::CreateTensor(builder_, pte::code_of(tensor.dtype()), sizes, elements,
                                      builder_.CreateVector(port.dim_order)));
  }

  Result<Offset<flatbuffers::Vector<uint8_t>>> add_bytes(ByteView bytes, size_t alignment) {
    constexpr size_t kRoomForTables = size_t{16} << 20U;
    if (builder_.GetSize() + bytes.size() + kRoomForTables >= FLATBUFFERS_MAX_BUFFER_SIZE)
      return invalid("the program and its cases are larger than a bundle's limit of 2 GiB");
    builder_.ForceVectorAlignment(bytes.size(), 1, alignment);
    return builder_.CreateVector(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  }

  template <class Table>
  Offset<bundled::Value> wrap(Offset<Table> table) {
    return bundled::CreateValue(builder_, bundled::ValueKindTraits<Table>::enum_value, table.Union());
  }

  flatbuffers::FlatBufferBuilder builder_;
};

}  // namespace

Result<Bytes> write_bundle(const Bundle& bundle) { return BundleWriter().write(bundle); }

}  // namespace redpoll
