// A model's description of its data, as JSON on the first line, and then a table that is read by it: as a
// file, and as an app's rows.
#include "device/data/batches.h"
#include "device/data/tables/rows.h"
#include "engine/model/builtin.h"
#include "engine/model/validate.h"
#include "fuzz/target.h"
#include "host/readers/formats.h"
#include "host/readers/tables/csv_rows.h"

namespace redpoll::fuzz {
namespace described_target {

Status read_first_row(const Dataset& dataset, const Model& model) {
  const int64_t first = 0;
  RP_TRY(RP_TRY(BatchReader::for_inputs(dataset, model, 1)).read({&first, 1}));
  return {};
}

Status read_as_rows(std::string_view table, const Model& model) {
  CsvRows lines(table, ',');
  CsvRow line;
  RP_TRY(lines.next(line));
  Rows rows{.names = {line.cells.begin(), line.cells.end()}};
  for (; RP_TRY(lines.next(line)); ++rows.count)
    rows.cells.insert(rows.cells.end(), line.cells.begin(), line.cells.end());
  const Result<EncodedRows> labelled = encode_rows(model, rows, true);
  return read_first_row(*(labelled.ok() ? *labelled : RP_TRY(encode_rows(model, rows))).dataset, model);
}

Status read(ByteView input) {
  const std::string_view all = as_text(input);
  const std::string_view json = all.substr(0, all.find('\n'));
  const std::string_view table = all.substr(json.size());
  static const Model kPlain = builtin_model("xor", 0).value();
  Model model = kPlain;
  model.data = RP_TRY(description_from(RP_TRY(parse_json(json))));
  RP_TRY(validate(model));
  RP_CHECK(description_from(tree_of(model.data)).ok());
  Status as_rows = read_as_rows(table, model);
  const LoadedData data =
      RP_TRY(read_csv(std::string(table), "t.csv", {.model = &model, .may_choose_order = false}));
  RP_TRY(read_first_row(*data.dataset, model));
  return as_rows;
}

const Registration kTarget({"described", read});

}  // namespace described_target
}  // namespace redpoll::fuzz
