#include "host/pages/page.h"

namespace redpoll::web {

std::string_view page_script() {
  return
#include "page.js.inc"
      ;
}

std::string_view page_styles() {
  return
#include "page.css.inc"
      ;
}

}  // namespace redpoll::web
