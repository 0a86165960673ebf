// A model's answer for a data file. The command and the Python package use it.
#pragma once

#include <string>
#include <vector>

#include "device/task/predictor.h"
#include "host/job/data_options.h"

namespace redpoll {

struct FilePrediction {
  Prediction answer;               // with a part for each example, in the file's order
  std::vector<std::string> files;  // the path of each example, if they are images
};

/// `source` is anything that `load_data` reads. Of one with several parts it takes "test", unless it names
/// one.
Result<FilePrediction> predict_file(Predictor& predictor, const std::string& source,
                                    const DataOptions& reading, const PredictOptions& options = {});

}  // namespace redpoll
