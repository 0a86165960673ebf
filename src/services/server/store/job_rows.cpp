#include "services/server/store/job_rows.h"

#include "device/formats/crc32.h"
#include "device/formats/redpoll/base_file.h"
#include "services/server/store/damage.h"

namespace redpoll {
namespace {

// The stored names of a definition's texts.
constexpr std::pair<const char*, std::string JobDefinition::*> kDefinitionTexts[] = {
    {"model_sha256", &JobDefinition::model_sha256},
    {"evaluation_sha256", &JobDefinition::evaluation_sha256},
    {"jwt_keys", &JobDefinition::jwt_keys},
    {"token_hash", &JobDefinition::token_hash}};

std::optional<std::string> checked_summary(const SqlRow& row) {
  return has_checksum(row.text(0), row, 1) ? std::optional<std::string>(row.text(0)) : std::nullopt;
}

Result<JobDefinition> definition_in(const Tree& tree) {
  const auto* format = tree.find_as<int64_t>("format");
  const Tree* job = tree.find("job");
  if (format == nullptr || job == nullptr) return invalid("damaged: this is not a job's definition");
  if (*format < 1 || *format > kJobFormat)
    return unsupported("the job was defined by a later release of Redpoll than this one");
  JobDefinition definition{RP_TRY(job_from_tree(*job, {.format = *format}))};
  for (const auto& [key, field] : kDefinitionTexts) definition.*field = RP_TRY(tree.string(key));
  definition.jwks = tree.optional_string("jwks");
  definition.jwks_path = tree.optional_string("jwks_path");
  definition.signatures = tree.optional_string("signatures");
  definition.base_sha256 = tree.optional_string("base_sha256");
  if (!definition.base_sha256.empty() && !is_sha256(definition.base_sha256))
    return invalid("damaged: its base has no hash for a name");
  return definition;
}

}  // namespace

std::string encode_definition(const JobDefinition& definition, const Steering& steering) {
  Tree::Table fields{{"format", definition.job.format}, {"job", tree_of(definition.job)}};
  for (const auto& [key, field] : kDefinitionTexts) fields.emplace_back(key, definition.*field);
  if (!definition.base_sha256.empty()) fields.emplace_back("base_sha256", definition.base_sha256);
  if (!definition.signatures.empty()) fields.emplace_back("signatures", definition.signatures);
  if (!definition.jwks.empty())
    fields.insert(fields.end(), {{"jwks", definition.jwks}, {"jwks_path", definition.jwks_path}});
  if (Tree steered = tree_of(steering); steered.as<Tree::Table>() != nullptr)
    fields.emplace_back("steering", std::move(steered));
  return to_json(std::move(fields));
}

Result<JobDefinition> decode_definition(std::string_view json) {
  constexpr size_t kMaxDefinition = 1 << 20;
  return definition_in(RP_TRY(parse_json(json, kMaxDefinition)));
}

Result<JobRow> row_of(const JobRecord& record, std::string_view json) {
  const Tree tree = RP_TRY(parse_json(json, json.size()));
  JobRow row{record, RP_TRY(definition_in(tree))};
  if (const Tree* steering = tree.find("steering"))
    row.steering = RP_TRY(steering_in(*steering, row.definition->job.format));
  return row;
}

std::vector<JobRow> read_job_rows(Database& database, int64_t first, int64_t last) {
  std::vector<JobRow> rows;
  database.read("SELECT * FROM jobs WHERE job BETWEEN ? AND ? ORDER BY job", {first, last},
                [&](const SqlRow& row) {
                  const JobRecord record{.key = row.integer(0),
                                         .id = std::string(row.text(1)),
                                         .name = std::string(row.text(2)),
                                         .created = Time(row.integer(3)),
                                         .token_hash = std::string(row.text(4))};
                  Result<JobRow> read = has_checksum(row.text(5), row, 6)
                                            ? row_of(record, row.text(5)).within("its definition")
                                            : invalid("its definition fails its checksum");
                  rows.push_back(read.ok() ? std::move(*read) : JobRow{record, read.error()});
                });
  return rows;
}

void write_job_row(const Transaction& transaction, const JobRecord& record, const JobDefinition& definition,
                   const Steering& steering) {
  const std::string json = encode_definition(definition, steering);
  transaction.write(
      "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?)"
      " ON CONFLICT (job) DO UPDATE SET definition = excluded.definition, crc32 = excluded.crc32",
      {record.key, record.id, record.name, record.created.count(), record.token_hash, json,
       int64_t{crc32_of(bytes_of(json))}});
}

void write_token_hash(const Transaction& transaction, const JobRecord& record) {
  transaction.write("UPDATE jobs SET token_hash = ? WHERE job = ?", {record.token_hash, record.key});
}

std::map<int64_t, std::string> read_job_ids(Database& database) {
  std::map<int64_t, std::string> ids;
  database.read("SELECT job, id FROM jobs", {},
                [&](const SqlRow& row) { ids[row.integer(0)] = row.text(1); });
  return ids;
}

std::optional<std::string> read_summary(Database& database, int64_t job) {
  std::optional<std::string> summary;
  database.read("SELECT summary, crc32 FROM summaries WHERE job = ?", {job},
                [&](const SqlRow& row) { summary = checked_summary(row); });
  return summary;
}

SummaryNews read_summary_news(Database& database, int64_t job, int64_t known_revision) {
  SummaryNews news;
  database.read(
      "SELECT CASE WHEN revision <> ? THEN summary END, crc32, revision FROM summaries WHERE job = ?",
      {known_revision, job}, [&](const SqlRow& row) {
        news = {row.integer(2), checked_summary(row)};
      });
  return news;
}

StatePresence read_presence(Database& database) {
  StatePresence presence;
  database.read(
      "SELECT (SELECT content FROM notes WHERE job = ? AND name = ?), (SELECT max(job) FROM jobs),"
      " (SELECT max(job) FROM deleted_jobs)",
      {kNoJob, kMovedNote}, [&](const SqlRow& row) {
        presence = {std::string(row.text(0)), std::max(row.integer(1), row.integer(2))};
      });
  return presence;
}

}  // namespace redpoll
