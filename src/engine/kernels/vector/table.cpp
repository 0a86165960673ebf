// The table of this instruction set's loops, which dispatch.cpp chooses from.
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {

extern const Loops kLoops;

constinit const Loops kLoops = {
    .name = RP_QUOTE(RP_ISA),
    .lanes = kLanes,
    .panel = kPanelVectors * kLanes,
    .product = product,
    .dot_product = dot_product,
    .sparse_product = sparse_product,
    .finish = finish,
    .depthwise = depthwise,
    .depthwise_filter_gradient = depthwise_filter_gradient,
    .max_pool = max_pool,
    .max_unpool = max_unpool,
    .copy = copy,
    .pack_rows = pack_rows,
    .pack_as_columns = pack_as_columns,
    .map_loop = map_loop,
    .reduce_each_row = reduce_each_row,
    .reduce_each_column = reduce_each_column,
    .uniform = uniform,
    .column_moments = column_moments,
    .column_gradient_sums = column_gradient_sums,
    .standardize = standardize,
    .standardize_gradient = standardize_gradient,
    .layer_norm = layer_norm,
    .layer_norm_gradient = layer_norm_gradient,
    .softmax = softmax,
    .log_likelihood = log_likelihood,
    .exponentiate_piece = exponentiate_piece,
    .rotary = rotary,
    .attention_softmax = attention_softmax,
    .attention_softmax_gradient = attention_softmax_gradient,
    .step = step,
    .spin_multiply_add = spin_multiply_add,
};

}  // namespace redpoll::kernels::RP_ISA
