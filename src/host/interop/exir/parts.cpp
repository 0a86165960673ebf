#include "host/interop/exir/parts.h"

#include <array>
#include <set>
#include "base/base64.h"
#include "host/interop/exported/summary.h"
#include "host/interop/exported/targets.h"
#include "host/interop/torch/torch_save.h"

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

Status check_upgrade(const Tree& program, std::string_view domain, int64_t from, int64_t to) {
  if (from > to) return unsupported("an opset cannot be downgraded");
  if (domain != "aten" || to > kAtenOpset)
    return unsupported("Redpoll can upgrade only 'aten', up to version ", kAtenOpset);
  const Tree& graph = *RP_TRY(RP_TRY(program.member("graph_module"))->member("graph"));
  for (const Tree* node : RP_TRY(exported::all_nodes(graph))) RP_TRY(check_unchanged(*node, from, to));
  return {};
}

Result<OpsetVersions> opsets_of(const Tree& program) {
  OpsetVersions versions;
  for (const Tree::Entry& opset : RP_TRY(program.table("opset_version")))
    versions[opset.first] = RP_TRY(opset.second.integer().within("opset ", quote(opset.first)));
  return versions;
}

// Brings each namespace that both name to its expected version, and says whether that changed the program.
// Only "aten" can be upgraded, and none downgraded.
Result<bool> upgrade_opsets(Tree& program, const OpsetVersions& expected) {
  bool is_changed = false;
  for (const auto& [domain, version] : RP_TRY(opsets_of(program))) {
    const auto wanted = expected.find(domain);
    if (wanted == expected.end() || wanted->second == version) continue;
    RP_TRY(check_upgrade(program, domain, version, wanted->second)
               .within("opset ", quote(domain), " has version ", version, ", but ", wanted->second,
                       " is expected"));
    program["opset_version"][domain] = wanted->second;
    is_changed = true;
  }
  return is_changed;
}

constexpr int kMaxDelegateDepth = 8;
constexpr size_t kMaxOperatorWarnings = 20;

Status check_version(const Tree& program) {
  const Tree& version = *RP_TRY(program.member("schema_version"));
  const int64_t major = RP_TRY(version.integer("major"));
  const int64_t minor = RP_TRY(version.integer("minor"));
  if (major == kSchemaMajor || (major == 0 && minor == 0)) return {};
  return version_refusal(text(major, ".", minor), major);
}

Error custom_object_refusal(const Tree& object) {
  return unsupported("custom object ", quote(object.optional_string("name")), " of class ",
                     quote(object.optional_string("class_fqn")),
                     " is not supported, since only its own code can rebuild it");
}

// This runs before the constants are read, since their pickle would be refused with a vaguer message.
Status check_no_custom_object(const Tree& module, const std::vector<const Tree*>& nodes) {
  for (const Tree& spec : RP_TRY(RP_TRY(module.member("signature"))->list("input_specs"))) {
    if (const Tree* entry = spec.find_non_null("custom_obj"))
      return custom_object_refusal(*RP_TRY(entry->member("arg")));
  }
  for (const Tree* node : nodes) {
    for (const Tree& input : RP_TRY(node->list("inputs"))) {
      if (const Tree* object = RP_TRY(input.member("arg"))->find_non_null("as_custom_obj"))
        return custom_object_refusal(*object);
    }
  }
  return {};
}

Result<Bytes> decoded(const Tree& owner, std::string_view key) {
  return from_base64(RP_TRY(owner.string(key))).within(quote(key));
}

// Checks an archive and then the original module of each delegate. They share one allowance.
class ArchiveOpener {
 public:
  explicit ArchiveOpener(const Allowance& allowance) : whole_(allowance), allowance_(allowance) {}

  Result<Archive> open(Parts parts, Tree program, int depth) {
    Archive archive{.parts = std::move(parts), .allowance = whole_};
    archive.program = std::make_shared<const Tree>(std::move(program));
    const Tree& module = *RP_TRY(archive.program->member("graph_module"));
    const std::vector<const Tree*> nodes = RP_TRY(exported::all_nodes(*RP_TRY(module.member("graph"))));
    RP_TRY(check_no_custom_object(module, nodes));
    RP_TRY(check_tensors(archive.parts.state_dict).within("state dict"));
    RP_TRY(check_tensors(archive.parts.constants).within("constants"));
    RP_TRY(check_tensors(archive.parts.example_inputs).within("example inputs"));
    for (const Tree* node : nodes) {
      const std::string_view target = RP_TRY(node->string("target"));
      if (target == exported::kCallDelegate) archive.delegates.push_back(RP_TRY(open_delegate(*node, depth)));
      if (!exported::is_known_target(target)) unknown_.insert(quote(target));
    }
    return archive;
  }

  std::vector<std::string> warnings() const {
    std::vector<std::string> all;
    for (const std::string& target : unknown_) {
      if (all.size() == kMaxOperatorWarnings) {
        all.push_back(text("so are ", unknown_.size() - all.size(), " more operators"));
        break;
      }
      all.push_back(text("operator ", target, " is kept in the archive, but Redpoll cannot run it"));
    }
    return all;
  }

 private:
  Status check_tensors(ByteView part) { return part.empty() ? Status() : check_torch_save(part, allowance_); }

  Result<Delegate> open_delegate(const Tree& node, int depth) {
    if (depth == kMaxDelegateDepth)
      return invalid("delegates nest deeper than the limit of ", kMaxDelegateDepth);
    const std::span<const Tree> inputs = RP_TRY(node.list("inputs"));
    if (inputs.empty()) return invalid("damaged: a delegate's call has no lowered module");
    Delegate delegate{.name = std::string(RP_TRY(inputs[0].string("name"))), .call = &node};
    RP_TRY(read_lowered_module(inputs[0], delegate, depth).within("delegate ", quote(delegate.name)));
    return delegate;
  }

  Status read_lowered_module(const Tree& input, Delegate& delegate, int depth) {
    const std::string_view json = RP_TRY(RP_TRY(input.member("arg"))->string("as_string"));
    RP_TRY(allowance_.spend(json.size()));
    Tree lowered = RP_TRY(parse_python_json(json));
    delegate.backend_id = RP_TRY(lowered.string("backend_id"));
    delegate.processed_bytes = RP_TRY(decoded(lowered, "processed_bytes"));
    for (const Tree& spec : RP_TRY(lowered.list("compile_specs"))) {
      const std::string_view key = RP_TRY(spec.string("key"));
      delegate.compile_specs.emplace_back(key, RP_TRY(decoded(spec, "value")));
    }
    Parts parts{.exported_program = json_bytes(*RP_TRY(lowered.member("original_module")))};
    parts.state_dict = RP_TRY(decoded(lowered, "original_state_dict"));
    parts.constants = RP_TRY(decoded(lowered, "original_constants"));
    Tree& original = lowered["original_module"];
    RP_TRY(check_version(original));
    delegate.original_module = RP_TRY(open(std::move(parts), std::move(original), depth + 1));
    return {};
  }

  Allowance whole_;
  Allowance allowance_;
  std::set<std::string> unknown_;
};

}  // namespace

Error version_refusal(std::string_view version, int64_t major) {
  // PyTorch's .pt2 files had the same layout and versions then.
  if (major < kSchemaMajor) {
    return unsupported("the archive has schema version ", version,
                       ", of an old PyTorch or ExecuTorch; export ",
                       "the module again with a current release, and save it with torch.export.save");
  }
  return unsupported("the archive has schema version ", version, ", but this release reads major version ",
                     kSchemaMajor, "; upgrade Redpoll, or save it with another release of ExecuTorch");
}

Result<Archive> open_parts(Parts parts, const OpsetVersions& expected, const Allowance& allowance) {
  Tree program = RP_TRY(parse_python_json(as_text(parts.exported_program)).within("graph"));
  RP_TRY(check_version(program));
  if (RP_TRY(upgrade_opsets(program, expected))) parts.exported_program = json_bytes(program);
  const OpsetVersions opsets = RP_TRY(opsets_of(program));

  ArchiveOpener opener(allowance);
  Archive archive = RP_TRY(opener.open(std::move(parts), std::move(program), 0));
  archive.warnings = opener.warnings();
  if (const auto aten = opsets.find("aten"); aten != opsets.end() && aten->second > kAtenOpset) {
    archive.warnings.push_back(text("opset 'aten' has version ", aten->second,
                                    ", but Redpoll's operators follow version ", kAtenOpset));
  }
  return archive;
}

Result<Archive> deserialize(Parts parts, const OpsetVersions& expected) {
  const Allowance allowance = allowance_for_size(parts.exported_program.size() + parts.state_dict.size() +
                                                 parts.constants.size() + parts.example_inputs.size());
  return open_parts(std::move(parts), expected, allowance);
}

Bytes program_with_opsets(const Archive& archive, const OpsetVersions& opsets) {
  const OpsetVersions own = opsets_of(*archive.program).value();
  if (std::ranges::includes(own, opsets)) return archive.parts.exported_program;
  Tree program = *archive.program;
  for (const auto& [domain, version] : opsets) program["opset_version"][domain] = version;
  return json_bytes(program);
}

Parts serialize(const Archive& archive, const OpsetVersions& opsets) {
  const Parts& own = archive.parts;
  return {.exported_program = program_with_opsets(archive, opsets),
          .state_dict = own.state_dict,
          .constants = own.constants,
          .example_inputs = own.example_inputs};
}

}  // namespace redpoll::exir
