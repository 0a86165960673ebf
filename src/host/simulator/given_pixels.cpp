#include "host/simulator/given_pixels.h"

#include <algorithm>

#include "device/data/images/image.h"
#include "device/data/images/pixels.h"
#include "host/setup/job_data.h"

namespace redpoll {

Status settle_pixels(Setup& setup, InMemory& given) {
  std::vector<std::shared_ptr<const Dataset>*> training;
  for (DeviceData& device : given.devices) training.push_back(&device.dataset);
  if (given.data) training.push_back(&given.data);
  if (training.empty()) return {};

  if (!is_described_publicly(setup.job)) {
    const std::shared_ptr<const Dataset>& largest =
        *std::ranges::max(training, {}, [](const auto* dataset) { return (*dataset)->size(); });
    const std::vector<bool> pixels =
        RP_TRY(find_pixels(*largest, setup.model.get(), setup.model->data.pixels, true));
    if (!pixels.empty()) {
      auto described = std::make_shared<Model>(*setup.model);
      described->data.pixels = pixels;
      if (const auto size = image_size_of(with_pixels(largest, pixels)->layout().columns[0]))
        described->data.image = size;
      setup.model = std::move(described);
    }
  }
  for (std::shared_ptr<const Dataset>* dataset : training)
    *dataset = RP_TRY(with_pixels_of(*setup.model, *dataset));
  return {};
}

Status mark_evaluation_pixels(const Model& model, InMemory& given) {
  for (std::shared_ptr<const Dataset>& dataset : given.evaluation)
    dataset = RP_TRY(with_pixels_of(model, dataset));
  return {};
}

}  // namespace redpoll
