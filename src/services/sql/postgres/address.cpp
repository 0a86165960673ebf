#include "services/sql/postgres/postgres.h"

#include <libpq-fe.h>

#include <map>
#include <memory>

namespace redpoll::postgres {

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

}  // namespace redpoll::postgres
