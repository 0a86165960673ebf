#include "host/interop/exir/schemas.h"

#include <algorithm>
#include <array>

#include "engine/lower/operation_facts.h"
#include "engine/lower/table.h"
#include "host/interop/exported/targets.h"

namespace redpoll::exir {
namespace {

struct OmittedParameters {
  std::string_view op;
  std::string_view parameters;
};

// The positional parameters of ATen's schemas that our table leaves out, since they change no result.
constexpr auto kOmittedParameters = std::to_array<OmittedParameters>({
    {"aten._cdist_forward.default", "compute_mode"},
    {"aten._log_softmax.default", "half_to_float"},
    {"aten._safe_softmax.default", "dtype"},
    {"aten._softmax.default", "half_to_float"},
    {"aten.batch_norm.default", "cudnn_enabled"},
    {"aten.cdist.default", "compute_mode"},
    {"aten.convolution_backward.default", "output_mask"},
    {"aten.copy.default", "non_blocking"},
    {"aten.embedding.default", "sparse"},
    {"aten.group_norm.default", "cudnn_enabled"},
    {"aten.instance_norm.default", "cudnn_enabled"},
    {"aten.layer_norm.default", "cudnn_enable"},
    {"aten.log_softmax.int", "dtype"},
    {"aten.max_pool2d_with_indices_backward.default", "indices"},
    {"aten.max_unpool3d.default", "stride, padding"},
    {"aten.softmax.int", "dtype"},
    {"aten.special_softmax.default", "dtype"},
    {"aten.to.device", "non_blocking, copy"},
    {"aten.to.dtype", "non_blocking, copy"},
    {"aten.to.other", "non_blocking, copy"},
    {"aten.topk.default", "sorted"},
});

constexpr auto kListOperators = std::to_array<std::string_view>(
    {"broadcast_tensors", "chunk", "meshgrid", "split", "split_copy", "split_with_sizes",
     "split_with_sizes_copy", "tensor_split", "unbind", "unbind_copy", "unsafe_chunk", "unsafe_split"});

// A program records these as None whatever they were.
constexpr auto kPlacements = std::to_array<std::string_view>({"device", "layout", "memory_format"});

constexpr auto kPythonOperators = std::to_array<std::string_view>(
    {"add", "sub", "mul", "floordiv", "mod", "eq", "ne", "lt", "le", "gt", "ge"});

void append_names(std::vector<std::string_view>& names, std::string_view parameters) {
  for (size_t start = 0; start < parameters.size();) {
    const size_t end = std::min(parameters.find(", ", start), parameters.size());
    names.push_back(parameters.substr(start, end - start));
    start = end + 2;
  }
}

std::vector<std::string_view> parameters_of(const Operation& operation) {
  std::string op = operation.op;
  const lower::Table& table = lower::operator_table();
  if (const size_t mark = op.find("_."); table.find(op) == nullptr && mark != std::string::npos)
    op.erase(mark, 1);
  if (table.find(op) == nullptr) op = exported::functional_form(op).op;
  std::vector<std::string_view> names;
  if (const lower::Operator* entry = table.find(op)) append_names(names, entry->parameters);
  if (const auto* omitted = std::ranges::find(kOmittedParameters, op, &OmittedParameters::op);
      omitted != kOmittedParameters.end())
    append_names(names, omitted->parameters);
  if (lower::is_in_place(operation) && !names.empty()) names[0] = "self";
  return names;
}

Result<std::string> target_of(const std::string& op) {
  constexpr std::string_view kOnNumbers = "operator.";
  if (!op.starts_with(kOnNumbers)) return text(exported::kOperatorPrefix, op);
  const std::string_view name =
      op == "operator.trunc" ? "sym_int" : std::string_view(op).substr(kOnNumbers.size());
  if (name.starts_with("sym_")) return text("torch.", name);
  if (std::ranges::find(kPythonOperators, name) != kPythonOperators.end()) return text("_operator.", name);
  for (const auto& [ours, atens] : exported::kAtenNumberOperators) {
    if (op == ours) return text(exported::kOperatorPrefix, atens);
  }
  return unsupported("ExecuTorch cannot load this arithmetic on sizes; export the model with fixed ones");
}

// A program has no order of elements in memory, so in PyTorch a tensor may lie in one that `view` refuses.
void view_by_reshaping(Call& call, std::string_view op) {
  if (op == "aten.view_as.default") call.target = text(exported::kOperatorPrefix, "aten.reshape_as.default");
  if (op != "aten.view.default" && op != "aten._unsafe_view.default") return;
  call.target = text(exported::kOperatorPrefix, "aten.reshape.default");
  for (NamedArgument& given : call.arguments) {
    if (given.name == "size") given.name = "shape";
  }
}

// ExecuTorch's loader passes it by its name, which is a keyword of Python.
Status leave_out_lower_bound(Call& call) {
  const auto from = std::ranges::find(call.arguments, "from", &NamedArgument::name);
  if (from == call.arguments.end()) return {};
  if (from->argument != Argument{0.0} && from->argument != Argument{int64_t{0}})
    return unsupported(
        "ExecuTorch cannot load a lower bound other than 0; scale and shift `rand_like` instead");
  call.arguments.erase(from);
  return {};
}

}  // namespace

Result<Call> call_of(const Operation& operation) {
  Call call{RP_TRY(target_of(operation.op))};
  call.returns_list = std::ranges::find(kListOperators, lower::aten_name(operation)) != kListOperators.end();
  const std::vector<std::string_view> names = parameters_of(operation);
  for (size_t i = 0; i < operation.arguments.size(); ++i) {
    const auto& [given_name, argument] = operation.arguments[i];
    if (given_name.empty() && i >= names.size()) continue;  // it has a default, and changes no result
    const std::string name = given_name.empty() ? std::string(names[i]) : given_name;
    if (std::ranges::find(kPlacements, name) == kPlacements.end()) call.arguments.push_back({name, argument});
  }
  view_by_reshaping(call, operation.op);
  if (lower::aten_name(operation).starts_with("uniform")) RP_TRY(leave_out_lower_bound(call));
  return call;
}

}  // namespace redpoll::exir
