// Finding bad examples before training does.
#pragma once

#include <memory>
#include <span>

#include "base/result.h"
#include "device/data/dataset.h"
#include "engine/runtime/trainer.h"

namespace redpoll {

/// `check_examples` on each data set that is not empty. Where the model's signature does not show which
/// integers it takes, as with token ids, the model itself is tried on the least and the greatest of them all.
Status check_examples_by_trial(Trainer& trainer, std::span<const std::shared_ptr<const Dataset>> datasets);

}  // namespace redpoll
