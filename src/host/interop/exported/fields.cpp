#include "host/interop/exported/fields.h"

namespace redpoll::exported {
namespace {

constexpr int64_t kOldestMajor = 5;  // PyTorch 2.4
constexpr int64_t kNewestMajor = 8;
constexpr size_t kNotFound = std::string_view::npos;

std::string_view after_last(std::string_view rest, std::string_view separators) {
  return rest.substr(rest.find_last_of(separators) + 1);
}

// Removes and returns what stands before the separator; the separator is removed too.
std::string_view take_until(std::string_view& rest, std::string_view separator) {
  const size_t at = rest.find(separator);
  const std::string_view taken = rest.substr(0, at);
  rest.remove_prefix(at == kNotFound ? rest.size() : at + separator.size());
  return taken;
}

// The stack is "key,path,class;key,path,class", outermost first.
std::string innermost_module(std::string_view stack) {
  std::string_view entry = after_last(stack, ";");
  take_until(entry, ",");
  const std::string_view path = take_until(entry, ",");
  return std::string(path.starts_with("_empty_nn_module_stack") ? "" : path);
}

bool is_inside_pytorch(std::string_view path) {
  return path.find("-packages/torch/") != kNotFound || path.find("-packages\\torch\\") != kNotFound;
}

// The innermost frame of a Python traceback that is not PyTorch's own, or failing that the innermost.
std::string users_line(std::string_view trace) {
  std::string best;
  bool is_users = false;
  for (take_until(trace, "File \""); !trace.empty();) {
    std::string_view frame = take_until(trace, "File \"");
    const std::string_view path = take_until(frame, "\", line ");
    if (is_users && is_inside_pytorch(path)) continue;
    is_users = !is_inside_pytorch(path);
    std::string_view location = take_until(frame, "\n");
    std::string_view code = take_until(frame, "\n");
    code.remove_prefix(std::min(code.find_first_not_of(' '), code.size()));
    best = text(after_last(path, "/\\"), ":", take_until(location, ","), code.empty() ? "" : ": ", code);
  }
  return best;
}

}  // namespace

Status check_schema_version(const Tree& program) {
  const Tree& version = *RP_TRY(program.member("schema_version"));
  const int64_t major = RP_TRY(version.integer("major"));
  if (major >= kOldestMajor && major <= kNewestMajor) return {};
  return unsupported(
      "the program has schema version ", major, ", but this release reads versions ", kOldestMajor, " to ",
      kNewestMajor, "; ",
      major > kNewestMajor ? "upgrade Redpoll" : "export the module again with a current PyTorch");
}

Result<DType> dtype_from_code(int64_t code) {
  switch (code) {
    case 1: return DType::kUInt8;
    case 2: return DType::kInt8;
    case 3: return DType::kInt16;
    case 4: return DType::kInt32;
    case 5: return DType::kInt64;
    case 6: return DType::kFloat16;
    case 7: return DType::kFloat32;
    case 8: return DType::kFloat64;
    case 9:
    case 10:
    case 11: return unsupported("complex numbers are not supported");
    case 12: return DType::kBool;
    case 13: return DType::kBFloat16;
    default:
      return unsupported("element type ", code,
                         " is not supported; 8-bit floats and unsigned integers wider than a byte are not");
  }
}

int64_t code_of(DType dtype) {
  for (int64_t code = 1;; ++code) {
    if (const Result<DType> known = dtype_from_code(code); known.ok() && *known == dtype) return code;
  }
}

Result<DType> dtype_of_tensor(const Tree& meta) {
  if (RP_TRY(meta.integer("layout")) != kStridedLayout)
    return unsupported("sparse tensors are not supported");
  return dtype_from_code(RP_TRY(meta.integer("dtype")));
}

Origin origin_of(const Tree& node) {
  const Tree* metadata = node.find_non_null("metadata");
  if (metadata == nullptr) return {};
  return {.module = innermost_module(metadata->optional_string("nn_module_stack")),
          .source = users_line(metadata->optional_string("stack_trace")),
          .function = after_last(metadata->optional_string("torch_fn"), ".")};
}

}  // namespace redpoll::exported
