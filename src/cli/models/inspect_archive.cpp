#include "cli/models/inspect_archive.h"

#include "base/files.h"
#include "cli/output/format.h"
#include "host/interop/exir/exir.h"
#include "host/interop/exported/pt2.h"
#include "host/interop/exported/summary.h"
#include "host/interop/pte/files.h"

namespace redpoll {
namespace {

std::string printable_lines(std::string_view lines) {
  std::string out;
  for (size_t end = lines.find('\n'); end != std::string_view::npos; end = lines.find('\n')) {
    out += printable(lines.substr(0, end)) + "\n";
    lines.remove_prefix(end + 1);
  }
  return out;
}

TableRows rows_of(const exported::Summary& summary) {
  TableRows rows = {{"schema", summary.schema_version}};
  for (const auto& [space, version] : summary.opsets) rows.push_back({"opset", text(space, " ", version)});
  if (!summary.verifiers.empty()) rows.push_back({"dialect", join(summary.verifiers)});
  for (const std::string& input : summary.inputs) rows.push_back({"input", input});
  for (const std::string& output : summary.outputs) rows.push_back({"output", output});
  for (const auto& [symbol, range] : summary.ranges) rows.push_back({"size", text(symbol, ": ", range)});
  for (const std::string& parameter : summary.parameters) rows.push_back({"parameter", parameter});
  if (summary.gradients > 0) rows.push_back({"backward", counted(summary.gradients, "gradient")});
  if (summary.allocated_bytes > 0) rows.push_back({"allocated", byte_size(summary.allocated_bytes)});
  for (const auto& [name, count] : summary.operators)
    rows.push_back({"operator", text(name, ", ", counted(count, "call"))});
  return rows;
}

// `facts` and `rows` come first.
Result<MethodsReport> describe_graph(const Tree& program, Tree::Table facts, TableRows rows, bool graph) {
  const exported::Summary summary = RP_TRY(exported::summarize(program));
  const Tree::Table more = {{"schema_version", summary.schema_version},
                            {"opset_version", table_of(summary.opsets)},
                            {"verifiers", summary.verifiers},
                            {"inputs", summary.inputs},
                            {"outputs", summary.outputs},
                            {"range_constraints", table_of(summary.ranges)},
                            {"parameters", summary.parameters},
                            {"trains", summary.gradients > 0},
                            {"allocated_bytes", summary.allocated_bytes},
                            {"debug_handles", summary.debug_handles},
                            {"operators", table_of(summary.operators)}};
  facts.insert(facts.end(), more.begin(), more.end());
  for (std::vector<std::string>& row : rows_of(summary)) rows.push_back(std::move(row));
  MethodsReport report{std::move(facts), table(rows)};
  if (graph) {
    const std::string lines = RP_TRY(exported::graph_text(program));
    report.json.emplace_back("graph", lines);
    report.text += "\n" + printable_lines(lines);
  }
  return report;
}

Result<MethodsReport> describe_with_delegates(const exir::Archive& archive, Tree::Table facts, TableRows rows,
                                              bool graph) {
  MethodsReport report = RP_TRY(describe_graph(*archive.program, std::move(facts), std::move(rows), graph));
  Tree::List delegates;
  for (const exir::Delegate& delegate : archive.delegates) {
    const int64_t bytes = std::ssize(delegate.processed_bytes);
    TableRows own_rows = {{"backend", text(delegate.backend_id, ", ", byte_size(bytes))}};
    std::vector<std::string> keys;
    for (const auto& [key, value] : delegate.compile_specs) {
      keys.push_back(key);
      own_rows.push_back({"compile spec", text(key, ", ", byte_size(std::ssize(value)))});
    }
    Tree::Table own = {
        {"name", delegate.name}, {"backend", delegate.backend_id}, {"bytes", bytes}, {"compile_specs", keys}};
    MethodsReport inner =
        RP_TRY(describe_with_delegates(delegate.original_module, std::move(own), std::move(own_rows), graph)
                   .within("delegate ", quote(delegate.name)));
    delegates.emplace_back(std::move(inner.json));
    report.text += text("\nDelegate ", printable(delegate.name), ", and its original module\n", inner.text);
  }
  report.json.emplace_back("delegates", std::move(delegates));
  return report;
}

void add_extra_files(MethodsReport& report, const exir::ExtraFiles& files) {
  Tree::Table sizes;
  TableRows rows;
  for (const auto& [name, content] : files) {
    sizes.emplace_back(name, content.size());
    rows.push_back({name, byte_size(std::ssize(content))});
  }
  report.json.emplace_back("extra_files", std::move(sizes));
  if (!rows.empty()) report.text += "\nExtra files\n" + table(rows);
}

Result<MethodsReport> describe_exir(ByteView bytes, bool graph) {
  const exir::Archive archive = RP_TRY(exir::read(bytes));
  MethodsReport method = RP_TRY(describe_with_delegates(archive, {{"name", "forward"}}, {}, graph));
  MethodsReport report{
      {{"methods", Tree::List(1, Tree(std::move(method.json)))}, {"warnings", archive.warnings}},
      "\nMethod forward\n" + method.text};
  add_extra_files(report, archive.extra_files);
  for (const std::string& warning : archive.warnings) report.text += text("\nWarning: ", printable(warning));
  if (!archive.warnings.empty()) report.text += "\n";
  return report;
}

Result<MethodsReport> describe_pt2(ByteView bytes, bool graph) {
  const Pt2Contents contents = RP_TRY(read_pt2_contents(bytes));
  MethodsReport report;
  Tree::List methods;
  for (const Pt2Contents::Method& one : contents.methods) {
    MethodsReport method = RP_TRY(describe_graph(one.program, {{"name", one.name}}, {}, graph));
    methods.emplace_back(std::move(method.json));
    report.text += text("\nMethod ", printable(one.name), "\n", method.text);
  }
  report.json.emplace_back("methods", std::move(methods));
  add_extra_files(report, contents.extra_files);
  return report;
}

}  // namespace

Result<ArchiveReport> describe_archive(const std::string& file, bool graph) {
  const Bytes bytes = RP_TRY(read_file(file, kMaxFileBytes));
  const bool is_exir = exir::is_archive(bytes);
  MethodsReport methods = RP_TRY((is_exir ? describe_exir : describe_pt2)(bytes, graph).within(file));
  return ArchiveReport{is_exir ? "exir" : "pt2", std::move(methods)};
}

}  // namespace redpoll
