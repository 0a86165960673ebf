// Our statements and values, as PostgreSQL takes them.
#pragma once

#include <string>
#include <string_view>

#include "services/sql/database.h"

namespace redpoll::postgres {

/// With numbered parameters, and without SQLite's hints.
std::string statement_for(std::string_view sql);

/// A step of a schema, with PostgreSQL's types.
std::string script_for(std::string_view step);

/// The number of the type in PostgreSQL's catalogue; 0, for it to work out, if the value is null.
unsigned type_of(const SqlValue& value);

/// In the binary format; nothing for null. What it gives may lie in `scratch`.
std::optional<std::string_view> encode(const SqlValue& value, std::string& scratch);
SqlValue decode(unsigned type, std::string_view bytes, std::string& scratch);

}  // namespace redpoll::postgres
