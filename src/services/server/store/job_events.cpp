#include "services/server/store/job_events.h"

namespace redpoll {

void JobEvents::record(const Transaction& transaction, const JobEvent& event, Time now) {
  const int64_t number = database_.read_integer("SELECT max(number) FROM events WHERE job = ?", {job_}) + 1;
  const std::string detail = to_json(event.detail);
  transaction.write("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)",
                    {job_, number, now.count(), store_.state().version, event.kind, event.summary, detail});
}

std::vector<JobEvent> JobEvents::list(int64_t first) const {
  std::vector<JobEvent> events;
  database_.read(
      "SELECT kind, summary, detail, number, happened, version FROM events WHERE job = ? AND number >= ?"
      " ORDER BY number",
      {job_, first}, [&](const SqlRow& row) {
        const Result<Tree> detail = parse_json(row.text(2), row.text(2).size());
        const Tree::Table* table = detail.ok() ? detail->as<Tree::Table>() : nullptr;
        events.push_back({std::string(row.text(0)), std::string(row.text(1)),
                          table != nullptr ? *table : Tree::Table(), row.integer(3), Time(row.integer(4)),
                          row.integer(5)});
      });
  return events;
}

std::optional<DoneOrder> JobEvents::order(std::string_view key) const {
  std::optional<DoneOrder> order;
  database_.read("SELECT request_hash, reply FROM orders WHERE job = ? AND idempotency_key = ?", {job_, key},
                 [&](const SqlRow& row) {
                   order = {std::string(row.text(0)), std::string(row.text(1))};
                 });
  return order;
}

void JobEvents::put_order(const Transaction& transaction, std::string_view key,
                          const DoneOrder& order) const {
  transaction.write("INSERT INTO orders VALUES (?, ?, ?, ?)", {job_, key, order.request_hash, order.reply});
}

}  // namespace redpoll
