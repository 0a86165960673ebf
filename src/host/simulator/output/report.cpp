#include "host/simulator/output/report.h"

#include <sodium.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/base64.h"
#include "base/files.h"
#include "host/charset/text_encoding.h"
#include "host/pages/page.h"

namespace redpoll {
namespace {

constexpr int64_t kMostRoundsDrawn = 4000;  // more than a screen has pixels
constexpr uint64_t kMaxRunFile = uint64_t{4} << 30U;

Result<std::string> read_text(const std::filesystem::path& path) {
  return decode_text(std::string(as_text(RP_TRY(read_file(path, kMaxRunFile))))).within(path.string());
}

Result<Tree> table_in(std::string_view json) {
  constexpr size_t kMaxJson = 64 << 20;
  Tree tree = RP_TRY(parse_json(json, kMaxJson));
  if (tree.as<Tree::Table>() == nullptr) return invalid("it should be a JSON object");
  return tree;
}

// With no "<" in it, no name can end its element or open another.
std::string as_script_data(const Tree& tree) {
  std::string safe;
  for (const char letter : to_json(tree))
    safe += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  return safe;
}

// As a content security policy names the one script or style that may run.
std::string policy_source(std::string_view content) {
  std::array<unsigned char, crypto_hash_sha256_BYTES> digest{};
  crypto_hash_sha256(digest.data(), reinterpret_cast<const unsigned char*>(content.data()), content.size());
  return text("'sha256-", to_base64(std::as_bytes(std::span(digest))), "'");
}

}  // namespace

void RunRecord::add_round(Tree line) {
  const auto* last = summary.find_as<int64_t>("rounds");
  const auto* round = line.find_as<int64_t>("round");
  if (last == nullptr || round == nullptr) return;
  const int64_t step = 1 + std::max<int64_t>(0, *last) / kMostRoundsDrawn;
  // Scores may be rare, so they are thinned by their own count once there are many.
  const bool is_scored = line.find("loss") != nullptr || line.find("device_loss") != nullptr;
  const bool keeps_score = is_scored && (++scored_rounds <= kMostRoundsDrawn || scored_rounds % step == 0);
  if (keeps_score || *round % step == 0 || *round == *last) rounds.push_back(std::move(line));
}

Result<RunRecord> read_run(const std::string& folder) {
  const std::filesystem::path root = folder;
  std::error_code ignored;
  if (!std::filesystem::exists(root / "summary.json", ignored))
    return Error{ErrorKind::kNotFound,
                 text(folder, ": this is no run's folder, or its run has not ended: it has no summary.json")};
  RunRecord run{folder};
  while (run.label.size() > 1 && run.label.ends_with('/')) run.label.pop_back();
  run.summary =
      RP_TRY(table_in(RP_TRY(read_text(root / "summary.json"))).within((root / "summary.json").string()));
  if (std::filesystem::exists(root / "details.json", ignored))
    run.details =
        RP_TRY(table_in(RP_TRY(read_text(root / "details.json"))).within((root / "details.json").string()));
  const std::string lines = RP_TRY(read_text(root / "metrics.jsonl"));
  int64_t number = 0;
  for (std::string_view rest = lines; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    run.add_round(RP_TRY(table_in(line).within((root / "metrics.jsonl").string(), ": line ", number)));
  }
  if (run.rounds.empty()) return invalid(folder, ": damaged: the run has no rounds");
  return run;
}

std::string report_page(std::span<const RunRecord> runs) {
  Tree::List data;
  for (const RunRecord& run : runs)
    data.emplace_back(Tree::Table{
        {"label", run.label}, {"summary", run.summary}, {"details", run.details}, {"rounds", run.rounds}});
  return text(R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src )",
              policy_source(web::page_script()), "; style-src ", policy_source(web::page_styles()), R"(">
<title>Redpoll report</title>
<style>)",
              web::page_styles(), R"(</style>
</head>
<body>
<noscript>This report needs JavaScript. Its numbers are also in summary.json and metrics.jsonl.</noscript>
<script type="application/json" id="runs">)",
              as_script_data(data), "</script>\n<script>", web::page_script(),
              "</script>\n</body>\n</html>\n");
}

}  // namespace redpoll
