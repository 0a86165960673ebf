#include "services/sql/postgres/connection.h"

#include <libpq-fe.h>
#include <poll.h>

#include <cerrno>
#include <map>

#include "services/sql/postgres/dialect.h"

namespace redpoll::postgres {
namespace {

constexpr size_t kMaxAwaited = 1024;
constexpr size_t kMaxUnsent = 4 << 20;
constexpr int kBinary = 1;
constexpr std::string_view kLockNotAvailable = "55P03";

// Plans are made once, when the tables may still be empty, so they must use the indexes whatever the
// statistics say.
constexpr const char* kPlanSettings =
    "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off";

using Outcome = std::unique_ptr<PGresult, void (*)(PGresult*)>;

Error error_from(std::string_view message) {
  std::string line;
  for (const char character : message) {
    const bool is_space = character == ' ' || character == '\n' || character == '\t';
    if (!is_space || !line.ends_with(' ')) line += is_space ? ' ' : character;
  }
  if (line.ends_with(' ')) line.pop_back();
  return {ErrorKind::kIo, line};
}

// Without its detail, which may quote a row.
Error error_in(const PGresult* result) {
  const char* primary = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
  return error_from(primary != nullptr ? primary : PQresultErrorMessage(result));
}

void visit_rows(const PGresult* result, const Database::Visit& visit) {
  const auto columns = static_cast<size_t>(PQnfields(result));
  std::vector<SqlValue> values(columns);
  std::vector<std::string> scratch(columns);
  for (int row = 0; row < PQntuples(result); ++row) {
    for (size_t i = 0; i < columns; ++i) {
      const auto column = static_cast<int>(i);
      const std::string_view bytes(PQgetvalue(result, row, column),
                                   static_cast<size_t>(PQgetlength(result, row, column)));
      values[i] = PQgetisnull(result, row, column) != 0 ? SqlValue()
                                                        : decode(PQftype(result, column), bytes, scratch[i]);
    }
    visit(SqlRow(values));
  }
}

}  // namespace

bool is_url(std::string_view location) {
  return location.find("://") != std::string_view::npos || location.starts_with("postgresql:") ||
         location.starts_with("postgres:") || location.find("password=") != std::string_view::npos;
}

Result<Address> address_of(const std::string& url) {
  if (!url.starts_with("postgresql://") && !url.starts_with("postgres://"))
    return unsupported("the state is a folder, or a URL such as postgresql://USER@HOST:PORT/DATABASE");
  // A stray sign would make a piece of the password the host or the port, and those are shown.
  const std::string_view rest = std::string_view(url).substr(url.find("//") + 2);
  const size_t at = rest.rfind('@');
  const bool is_clear = at == std::string_view::npos || rest.find_first_of("@/?") == at;

  // libpq's own reason would quote the URL.
  const std::unique_ptr<PQconninfoOption, void (*)(PQconninfoOption*)> options(
      is_clear ? PQconninfoParse(url.c_str(), nullptr) : nullptr, PQconninfoFree);
  std::map<std::string, std::string> given;
  for (const PQconninfoOption* option = options.get(); option != nullptr && option->keyword != nullptr;
       ++option)
    given[option->keyword] = option->val != nullptr ? option->val : "";
  if (!options || given["port"].find_first_not_of("0123456789,") != std::string::npos) {
    return invalid(
        "the database's URL must be like postgresql://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=require, ",
        "with only libpq's parameters; within a part, write @ as %40, / as %2F, ? as %3F and % as %25");
  }
  return Address{url, text("postgresql://", given["host"], given["port"].empty() ? "" : ":", given["port"],
                           "/", given["dbname"])};
}

Result<std::unique_ptr<Connection>> Connection::open(const Address& address) {
  // The URL overrides what comes before it.
  const std::array<const char*, 6> keys = {"connect_timeout",           "target_session_attrs",
                                           "fallback_application_name", "dbname",
                                           "client_encoding",           nullptr};
  const std::array<const char*, 6> values = {"3", "primary", "redpoll", address.url.c_str(), "UTF8", nullptr};
  std::unique_ptr<Connection> connection(new Connection(PQconnectdbParams(keys.data(), values.data(), 1)));
  pg_conn* const handle = connection->handle_;
  if (PQstatus(handle) != CONNECTION_OK || PQsetnonblocking(handle, 1) != 0 ||
      PQenterPipelineMode(handle) == 0)
    return connection->last_error();
  PQsetNoticeReceiver(
      handle, [](void*, const PGresult*) {}, nullptr);
  const std::string_view encoding = PQparameterStatus(handle, "server_encoding");
  if (encoding != "UTF8" && encoding != "SQL_ASCII")
    return invalid("the database's encoding is ", encoding, ", but must be UTF8");
  RP_TRY(connection->start_session());
  return connection;
}

// A pooler such as PgBouncer greets with a process number of its own making. Behind it, each transaction may
// get another session.
Status Connection::start_session() {
  const Database::Visit compare = [&](const SqlRow& row) {
    is_direct_ = row.integer(0) == PQbackendPID(handle_);
  };
  RP_TRY(send("SELECT pg_backend_pid()"));
  RP_TRY(finish(&compare));
  return is_direct_ ? run_script(kPlanSettings) : Status();
}

Connection::~Connection() { PQfinish(handle_); }

Error Connection::last_error() const { return error_from(PQerrorMessage(handle_)); }

Status Connection::send(const char* sql, std::span<const SqlValue> values) {
  const auto count = static_cast<int>(values.size());
  std::vector<std::string> scratch(values.size());
  std::vector<Oid> types;
  std::vector<const char*> starts;
  std::vector<int> sizes;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::optional<std::string_view> bytes = encode(values[i], scratch[i]);
    types.push_back(type_of(values[i]));
    starts.push_back(bytes ? bytes->data() : nullptr);
    sizes.push_back(bytes ? static_cast<int>(bytes->size()) : 0);
    unsent_bytes_ += static_cast<size_t>(sizes.back());
  }
  if (awaited_ >= kMaxAwaited || unsent_bytes_ >= kMaxUnsent) RP_TRY(finish());

  const std::vector<int> formats(values.size(), kBinary);
  if (!is_direct_) {
    ++awaited_;
    return PQsendQueryParams(handle_, statement_for(sql).c_str(), count, types.data(), starts.data(),
                             sizes.data(), formats.data(), kBinary) == 0
               ? last_error()
               : Status();
  }
  std::string& name = names_[sql];
  if (name.empty()) {
    name = text("s", names_.size());
    if (PQsendPrepare(handle_, name.c_str(), statement_for(sql).c_str(), count, types.data()) == 0)
      return last_error();
    ++awaited_;
  }
  if (PQsendQueryPrepared(handle_, name.c_str(), count, starts.data(), sizes.data(), formats.data(),
                          kBinary) == 0)
    return last_error();
  ++awaited_;
  return {};
}

Status Connection::wait_for_result() {
  while (PQisBusy(handle_) != 0) {
    const int unsent = PQflush(handle_);
    if (unsent < 0) return last_error();
    // Flushing reads too.
    if (PQisBusy(handle_) == 0) break;
    pollfd socket{PQsocket(handle_), static_cast<short>(POLLIN | (unsent > 0 ? POLLOUT : 0)), 0};
    const int ready = poll(&socket, 1, static_cast<int>(timeout_.count()));
    if (ready == 0)
      return Error{ErrorKind::kIo, text("no answer came in ", timeout_.count() / 1000, " seconds")};
    if ((ready < 0 && errno != EINTR) || PQconsumeInput(handle_) == 0) return last_error();
  }
  return {};
}

Status Connection::finish(const Database::Visit* visit) {
  lock_timed_out_ = false;
  unsent_bytes_ = 0;
  if (awaited_ == 0) return {};
  if (PQpipelineSync(handle_) == 0) return last_error();
  // Each result is followed by a null, and after the last comes the mark of the sync.
  for (Status status;;) {
    if (Status waited = wait_for_result(); !waited.ok()) return status.ok() ? waited : status;
    const Outcome result(PQgetResult(handle_), PQclear);
    if (PQstatus(handle_) != CONNECTION_OK) return status.ok() ? last_error() : status;
    if (!result) continue;
    const ExecStatusType kind = PQresultStatus(result.get());
    if (kind == PGRES_PIPELINE_SYNC) return status;
    --awaited_;
    if (kind == PGRES_FATAL_ERROR && status.ok()) {
      const char* code = PQresultErrorField(result.get(), PG_DIAG_SQLSTATE);
      lock_timed_out_ = code != nullptr && code == kLockNotAvailable;
      status = error_in(result.get());
    }
    if (kind == PGRES_TUPLES_OK && awaited_ == 0 && visit != nullptr) visit_rows(result.get(), *visit);
  }
}

Status Connection::run_script(const std::string& script) {
  RP_TRY(finish());
  if (PQexitPipelineMode(handle_) == 0 || PQsendQuery(handle_, script.c_str()) == 0) return last_error();
  while (true) {
    RP_TRY(wait_for_result());
    const Outcome result(PQgetResult(handle_), PQclear);
    if (!result) return PQenterPipelineMode(handle_) == 0 ? last_error() : Status();
    if (PQresultStatus(result.get()) == PGRES_FATAL_ERROR) return error_in(result.get());
  }
}

Result<std::vector<std::string>> Connection::take_notifications() {
  if (!is_open()) return last_error();
  std::vector<std::string> payloads;
  while (const std::unique_ptr<PGnotify, void (*)(void*)> notice{PQnotifies(handle_), PQfreemem})
    payloads.emplace_back(notice->extra);
  return payloads;
}

// A server that ends a session sends its reason first, so only the second read finds the end.
bool Connection::is_open() {
  for (pollfd socket{PQsocket(handle_), POLLIN, 0}; poll(&socket, 1, 0) > 0;) {
    if (PQconsumeInput(handle_) == 0) return false;
  }
  return PQstatus(handle_) == CONNECTION_OK;
}

}  // namespace redpoll::postgres
