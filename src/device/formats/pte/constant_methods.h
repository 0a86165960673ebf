// Methods of a .pte that take nothing and run nothing, but only give stored values. They serve as metadata.
#pragma once

#include <map>
#include <string>

#include "device/formats/pte/container.h"

namespace redpoll::pte {

bool is_constant_method(const stored::ExecutionPlan& plan);

/// What each gives, as text, by its name. Those that describe a training method are left out.
Result<std::map<std::string, std::string>> constant_methods(const Container& file);

/// As "float32[2, 3]", "float32[8, 3] at most", or a number.
Result<std::string> describe_value(const stored::EValue& value);

}  // namespace redpoll::pte
