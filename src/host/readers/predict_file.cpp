#include "host/readers/predict_file.h"

#include "host/readers/load.h"

namespace redpoll {

Result<FilePrediction> predict_file(Predictor& predictor, const std::string& source,
                                    const DataOptions& reading, const PredictOptions& options) {
  LoadedData data = RP_TRY(load_data({.source = source,
                                      .options = reading,
                                      .part = DataPart::kTest,
                                      .for_prediction = true,
                                      .model = &predictor.model(),
                                      .may_choose_order = false}));
  Prediction answer = RP_TRY(predictor.predict(data.dataset, options));
  if (answer.values.shape()[0] != data.dataset->size() || answer.values.size() == 0) {
    return invalid("the model's output has shape ", answer.values.shape(),
                   ", and so no part for each of the ", data.dataset->size(), " examples");
  }
  answer.warnings = std::move(data.warnings);
  return FilePrediction{.answer = std::move(answer), .files = std::move(data.sources)};
}

}  // namespace redpoll
