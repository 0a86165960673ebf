#include "services/server/store/job_rows.h"

#include "device/formats/crc32.h"
#include "services/server/store/damage.h"

namespace redpoll {

std::vector<JobRow> read_job_rows(Database& database, int64_t first, int64_t last) {
  std::vector<JobRow> rows;
  database.read("SELECT * FROM jobs WHERE job BETWEEN ? AND ? ORDER BY job", {first, last},
                [&](const SqlRow& row) {
                  rows.push_back({{row.integer(0), std::string(row.words(1)), std::string(row.words(2)),
                                   Time(row.integer(3)), std::string(row.words(4))},
                                  has_checksum(row.words(5), row, 6)
                                      ? decode_definition(row.words(5)).within("its definition")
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
