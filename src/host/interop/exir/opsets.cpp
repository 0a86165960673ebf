#include "host/interop/exir/opsets.h"

#include <array>

#include "host/interop/exported/summary.h"
#include "host/interop/exported/targets.h"

namespace redpoll::exir {
namespace {

// The versions at which PyTorch changed what a call means. Versions 8 and 9 made `steps` of linspace and
// logspace required, and 10 gave gelu an optional argument; a graph that has what they need stays right.
struct Change {
  std::string_view name;
  int64_t version;
  std::string_view settled_by;  // a call with this argument means the same in both
  std::string_view difference;
};

constexpr auto kChanges = std::to_array<Change>({
    {"aten.div.", 4, "rounding_mode", "divided integers without a remainder"},
    {"aten.div_.", 4, "rounding_mode", "divided integers without a remainder"},
    {"aten.full.", 5, "dtype", "made floats of any value"},
    {"aten.linspace.", 8, "steps", "had a default number of steps"},
    {"aten.logspace.", 9, "steps", "had a default number of steps"},
});

Status check_unchanged(const Tree& node, int64_t from, int64_t to) {
  const std::string_view target = RP_TRY(node.string("target"));
  const std::string op = exported::operator_of(target);
  for (const Change& change : kChanges) {
    if (!op.starts_with(change.name) || change.version <= from || change.version > to) continue;
    const auto settles = [&](const Tree& input) {
      return input.optional_string("name") == change.settled_by;
    };
    if (std::ranges::any_of(RP_TRY(node.list("inputs")), settles)) continue;
    return unsupported("before version ", change.version, ", ", quote(target), " ", change.difference);
  }
  return {};
}

Status check_upgrade(const Tree& program, std::string_view space, int64_t from, int64_t to) {
  if (from > to) return unsupported("an opset cannot be downgraded");
  if (space != "aten" || to > kAtenOpset)
    return unsupported("Redpoll can upgrade only 'aten', up to version ", kAtenOpset);
  const Tree& graph = *RP_TRY(RP_TRY(program.member("graph_module"))->member("graph"));
  for (const Tree* node : RP_TRY(exported::all_nodes(graph))) RP_TRY(check_unchanged(*node, from, to));
  return {};
}

}  // namespace

Result<OpsetVersions> opsets_of(const Tree& program) {
  OpsetVersions versions;
  for (const Tree::Entry& opset : RP_TRY(program.table("opset_version")))
    versions[opset.first] = RP_TRY(opset.second.integer().within("opset ", quote(opset.first)));
  return versions;
}

Result<bool> upgrade_opsets(Tree& program, const OpsetVersions& expected) {
  bool is_changed = false;
  for (const auto& [space, version] : RP_TRY(opsets_of(program))) {
    const auto wanted = expected.find(space);
    if (wanted == expected.end() || wanted->second == version) continue;
    RP_TRY(check_upgrade(program, space, version, wanted->second)
               .within("opset ", quote(space), " has version ", version, ", but ", wanted->second,
                       " is expected"));
    program["opset_version"][space] = wanted->second;
    is_changed = true;
  }
  return is_changed;
}

}  // namespace redpoll::exir
