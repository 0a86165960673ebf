#include "host/readers/names.h"

namespace redpoll {

Owners owners_from(Names names, std::vector<int32_t> of_row) {
  const std::vector<int32_t> renumbered = names.sort(true);
  for (int32_t& owner : of_row) owner = renumbered[static_cast<size_t>(owner)];
  return {names.list(), std::move(of_row)};
}

ClassNames::ClassNames(const DataRequest& request)
    : Classes(request.options.classes.empty() && request.model != nullptr ? request.model->data.classes
                                                                          : request.options.classes,
              request.may_choose_order, request.is_private, !request.options.is_format_1) {}

}  // namespace redpoll
