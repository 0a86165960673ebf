#include "host/readers/request.h"

namespace redpoll {

const DataDescription& DataRequest::known() const {
  static const DataDescription none;
  return model != nullptr ? model->data : none;
}

Classes DataRequest::classes() const {
  return Classes(
      options.classes.empty() ? known().classes : options.classes,
      {.may_choose_order = may_choose_order, .is_private = is_private, .merges_case = !options.is_format_1});
}

Owners OwnersBuilder::finish() && {
  const std::vector<int32_t> renumbered = devices_.sort(true);
  for (int32_t& owner : of_row_) owner = renumbered[static_cast<size_t>(owner)];
  return {.ids = devices_.list(), .of_row = std::move(of_row_)};
}

}  // namespace redpoll
