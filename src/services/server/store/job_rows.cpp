#include "services/server/store/job_rows.h"

#include "device/formats/crc32.h"
#include "services/server/store/damage.h"

namespace redpoll {

std::string encode_definition(const JobDefinition& definition) {
  return to_json(Tree::Table{{"format", definition.job.format},
                             {"job", tree_of(definition.job)},
                             {"model_sha256", definition.model_sha256},
                             {"evaluation_sha256", definition.evaluation_sha256},
                             {"jwt_keys", definition.jwt_keys},
                             {"token_hash", definition.token_hash}});
}

Result<JobDefinition> decode_definition(std::string_view json) {
  constexpr size_t kMaxDefinition = 1 << 20;
  const Tree tree = RP_TRY(parse_json(json, kMaxDefinition));
  const auto* format = tree.find_as<int64_t>("format");
  const Tree* job = tree.find("job");
  if (format == nullptr || job == nullptr) return invalid("damaged: this is not a job's definition");
  if (*format < 1 || *format > kJobFormat)
    return unsupported("the job was defined by a later release of Redpoll than this one");
  JobDefinition definition{RP_TRY(job_from_tree(*job, {.format = *format}))};
  for (const auto& [key, field] :
       {std::pair{"model_sha256", &definition.model_sha256},
        std::pair{"evaluation_sha256", &definition.evaluation_sha256},
        std::pair{"jwt_keys", &definition.jwt_keys}, std::pair{"token_hash", &definition.token_hash}}) {
    const auto* words = tree.find_as<std::string>(key);
    if (words == nullptr) return invalid("damaged: the job's definition has no ", key);
    *field = *words;
  }
  return definition;
}

std::vector<JobRow> read_job_rows(Database& database, int64_t first, int64_t last) {
  std::vector<JobRow> rows;
  database.read("SELECT * FROM jobs WHERE job BETWEEN ? AND ? ORDER BY job", {first, last},
                [&](const SqlRow& row) {
                  rows.push_back({{row.integer(0), std::string(row.text(1)), std::string(row.text(2)),
                                   Time(row.integer(3)), std::string(row.text(4))},
                                  has_checksum(row.text(5), row, 6)
                                      ? decode_definition(row.text(5)).within("its definition")
                                      : invalid("its definition fails its checksum")});
                });
  return rows;
}

void write_job_row(Database& database, const JobRecord& record, const JobDefinition& definition) {
  const std::string json = encode_definition(definition);
  database.write(
      "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?)"
      " ON CONFLICT (job) DO UPDATE SET definition = excluded.definition, crc32 = excluded.crc32",
      {record.key, record.id, record.name, record.created.count(), record.token_hash, json,
       int64_t{crc32_of(bytes_of(json))}});
}

}  // namespace redpoll
