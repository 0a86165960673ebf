// Putting a component in a place that needs a certain role.
#pragma once

#include "device/components/components.h"

namespace redpoll::sdk {

/// `written` is how the config names the component, which may be null.
Status check_role(const Component* component, Role role, const Tree& written);

template <class Wanted>
Result<std::shared_ptr<Wanted>> in_role(const std::shared_ptr<Component>& component, const Tree& written) {
  RP_TRY(check_role(component.get(), Wanted::kRole, written));
  return std::static_pointer_cast<Wanted>(component);
}

}  // namespace redpoll::sdk
