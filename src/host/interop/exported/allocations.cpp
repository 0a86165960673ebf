#include "host/interop/exported/allocations.h"

#include <charconv>

namespace redpoll::exported {
namespace {

// Of "(4, 2);7".
Result<int64_t> dtype_code_of(std::string_view spec) {
  const std::string_view digits = spec.substr(spec.rfind(';') + 1);
  int64_t code = 0;
  const auto [end, fault] = std::from_chars(digits.data(), digits.data() + digits.size(), code);
  if (fault == std::errc() && end == digits.data() + digits.size()) return code;
  return invalid("damaged: ", quote(spec), " is not a shape and an element type");
}

Result<std::vector<const Tree*>> tensors_in(std::span<const Tree> outputs) {
  std::vector<const Tree*> tensors;
  for (const Tree& output : outputs) {
    if (const Tree* tensor = output.find_non_null("as_tensor")) {
      tensors.push_back(tensor);
    } else {
      for (const Tree& item : RP_TRY(output.list("as_tensors"))) tensors.push_back(&item);
    }
  }
  return tensors;
}

}  // namespace

Status Allocations::add(const Tree& node) {
  const std::span<const Tree> specs = RP_TRY(node.list("inputs"));
  std::vector<const Tree*> tensors = RP_TRY(tensors_in(RP_TRY(node.list("outputs"))));
  if (tensors.size() != specs.size())
    return invalid("damaged: it describes ", specs.size(), " tensors, but makes ", tensors.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    const std::string_view spec = RP_TRY(RP_TRY(specs[i].member("arg"))->string("as_string"));
    const std::string_view name = RP_TRY(tensors[i]->string("name"));
    dtype_codes_[name] = RP_TRY(dtype_code_of(spec));
  }
  if (!specs.empty() && specs[0].optional_string("name") == "alloc_list")
    lists_[node.optional_string("name")] = std::move(tensors);
  return {};
}

std::optional<Allocations::Allocation> Allocations::take_one(const Tree& tensor) {
  const auto entry = dtype_codes_.extract(tensor.optional_string("name"));
  if (entry.empty()) return std::nullopt;
  return Allocation{entry.first(), entry.mapped()};
}

std::vector<Allocations::Allocation> Allocations::take(const Tree& argument) {
  std::vector<const Tree*> tensors;
  if (const Tree* tensor = argument.find_non_null("as_tensor")) {
    if (const std::optional<Allocation> one = take_one(*tensor)) return {*one};
    const std::string_view name = tensor->optional_string("name");
    auto list = lists_.extract(name);
    // Nodes had no names before ExecuTorch 1.0, and a list is allocated just before its use.
    if (list.empty() && name.starts_with("alloc")) list = lists_.extract("");
    if (!list.empty()) tensors = std::move(list.mapped());
  } else if (const Result<std::span<const Tree>> items = argument.list("as_tensors"); items.ok()) {
    for (const Tree& item : *items) tensors.push_back(&item);
  }
  std::vector<Allocation> taken;
  for (const Tree* tensor : tensors) {
    if (const std::optional<Allocation> one = take_one(*tensor)) taken.push_back(*one);
  }
  return taken;
}

}  // namespace redpoll::exported
