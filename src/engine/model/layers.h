// Layers as in `torch.nn`, with the same parameter names and initial distributions. Input sizes are inferred:
//
//   build_model(nn::sequential({nn::flatten(), nn::linear(200), nn::relu(), nn::linear(10)}),
//               {.name = "small", .input_shape = {1, 28, 28}});
#pragma once

#include <cstdint>
#include <vector>

#include "engine/model/builder.h"

namespace redpoll::nn {

struct ConvOptions {
  int64_t stride = 1;
  int64_t padding = 0;
  bool bias = true;
};

Layer linear(int64_t out_features);
Layer conv2d(int64_t out_channels, int64_t kernel_size, ConvOptions options = {});
Layer group_norm(int64_t groups);
Layer max_pool2d(int64_t kernel_size);
Layer adaptive_avg_pool2d(int64_t output_size);
Layer dropout(double rate);
Layer relu();
Layer sigmoid();
Layer flatten();
Layer identity();

/// Its children are named "0", "1" and so on.
Layer sequential(std::vector<Layer> layers);

/// The sum of two activations of one shape.
Activation add(const Scope& scope, const Activation& a, const Activation& b);

}  // namespace redpoll::nn
