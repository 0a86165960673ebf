#include "cli/models/inspect_pte.h"

#include "base/files.h"
#include "cli/output/format.h"
#include "host/interop/pte/listing.h"
#include "host/interop/pte/summary.h"
#include "device/formats/sniff.h"
#include "host/interop/pte/files.h"

namespace redpoll {
namespace {

Tree method_json(const pte::MethodSummary& method) {
  Tree::List delegates;
  for (const pte::DelegateSummary& delegate : method.delegates) {
    delegates.emplace_back(Tree::Table{{"backend", delegate.backend}, {"bytes", delegate.bytes}});
  }
  return Tree::Table{{"name", method.name},
                     {"trains", method.trains},
                     {"inputs", method.inputs},
                     {"outputs", method.outputs},
                     {"parameters", table_of(method.parameters)},
                     {"external_tensors", table_of(method.external)},
                     {"arena_bytes", method.arenas},
                     {"delegates", std::move(delegates)},
                     {"operators", table_of(method.operators)}};
}

std::string method_text(const pte::MethodSummary& method) {
  TableRows rows;
  for (const std::string& input : method.inputs) rows.push_back({"input", input});
  for (const std::string& output : method.outputs) rows.push_back({"output", output});
  for (const auto& [name, type] : method.parameters) rows.push_back({"parameter", text(name, ": ", type)});
  for (const auto& [name, type] : method.external) rows.push_back({"in a .ptd", text(name, ": ", type)});
  for (const int64_t bytes : method.arenas) rows.push_back({"arena", byte_size(bytes)});
  for (const pte::DelegateSummary& delegate : method.delegates) {
    rows.push_back({"delegate", text(delegate.backend, ", ", byte_size(delegate.bytes))});
  }
  for (const auto& [name, count] : method.operators) {
    rows.push_back({"operator", text(name, ", ", counted(count, "call"))});
  }
  return text("\nMethod ", printable(method.name), method.trains ? ", which trains" : "", "\n", table(rows));
}

template <class Value>
std::vector<std::string> describe_all(const std::vector<Value>& values) {
  std::vector<std::string> words;
  for (const Value& value : values) words.push_back(describe(value));
  return words;
}

void add_cases(const std::vector<BundleSuite>& suites, MethodsReport& report) {
  Tree::List cases;
  TableRows rows;
  for (const BundleSuite& suite : suites) {
    for (int64_t index = 0; index < std::ssize(suite.cases); ++index) {
      const std::vector<std::string> inputs = describe_all(suite.cases[index].inputs);
      const std::vector<std::string> expected = describe_all(suite.cases[index].expected);
      cases.emplace_back(
          Tree::Table{{"method", suite.method}, {"case", index}, {"inputs", inputs}, {"expected", expected}});
      rows.push_back({suite.method, text(index), text(join(inputs), " -> ", join(expected))});
    }
  }
  report.text += text("\nTest cases: ", grouped(std::ssize(cases)), "\n", table(rows, "lrl"));
  report.json.emplace_back("test_cases", std::move(cases));
}

Result<MethodsReport> describe_program(ByteView program) {
  const pte::Summary summary = RP_TRY(pte::summarize(program));
  Tree::List methods;
  std::string words;
  for (const pte::MethodSummary& method : summary.methods) {
    methods.push_back(method_json(method));
    words += method_text(method);
  }
  TableRows constants;
  for (const auto& [name, value] : summary.constants) constants.push_back({name, value});
  if (!constants.empty()) words += "\nConstant methods\n" + table(constants);
  return MethodsReport{{{"methods", std::move(methods)}, {"constant_methods", table_of(summary.constants)}},
                       std::move(words)};
}

}  // namespace

Result<MethodsReport> describe_methods(const std::string& file) {
  const Bytes bytes = RP_TRY(read_file(file, kMaxFileBytes));
  if (format_of(bytes) != "bpte") return describe_program(bytes).within(file);
  const Bundle bundle = RP_TRY(read_bundle(bytes).within(file));
  MethodsReport report = RP_TRY(describe_program(bundle.program).within(file));
  add_cases(bundle.suites, report);
  return report;
}

Result<std::string> stored_instructions(const std::string& file) {
  const std::optional<Bundle> source = RP_TRY(executorch_file_at(file));
  std::string words;
  for (const std::string& line :
       RP_TRY(pte::list_instructions(source ? source->program : Bytes()).within(file)))
    words += printable(line) + "\n";
  return words;
}

}  // namespace redpoll
