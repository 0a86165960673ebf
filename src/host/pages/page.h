// The bundle of web/, built into the program.
#pragma once

#include <string_view>

namespace redpoll::web {

std::string_view page_script();
std::string_view page_styles();

}  // namespace redpoll::web
