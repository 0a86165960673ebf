#include "kernels/vector/entry_points.h"
#include "kernels/vector/vector.h"

#define RP_QUOTE(name) RP_QUOTE_EXPANDED(name)
#define RP_QUOTE_EXPANDED(name) #name

namespace redpoll::kernels::RP_ISA {

extern const Loops kLoops;

constinit const Loops kLoops = {
    .name = RP_QUOTE(RP_ISA),
    .lanes = kLanes,
    .product = product,
    .depthwise = depthwise,
    .depthwise_image_gradient = depthwise_image_gradient,
    .depthwise_filter_gradient = depthwise_filter_gradient,
    .copy = copy,
    .map_loop = map_loop,
    .reduce_each_row = reduce_each_row,
    .reduce_each_column = reduce_each_column,
    .uniform = uniform,
    .max_pool = max_pool,
    .max_unpool = max_unpool,
    .normalize = normalize,
    .normalize_gradient = normalize_gradient,
    .softmax = softmax,
    .log_likelihood = log_likelihood,
    .sgd = sgd,
    .adam = adam,
    .spin_multiply_add = spin_multiply_add,
};

}  // namespace redpoll::kernels::RP_ISA
