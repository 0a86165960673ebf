/* Loading, describing and saving models, and the self-test. redpoll.h has the rules. */
#pragma once

#include "redpoll/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Programs, a loss and weights. Changing one does not change the trainers and runners that were given it. */
typedef struct redpoll_model redpoll_model;

/** A .redpoll, .pte or .bpte file, told by its content, or a name such as "builtin:lenet". */
REDPOLL_API redpoll_status redpoll_model_load(const char* path, redpoll_model** out);
REDPOLL_API redpoll_status redpoll_model_from_bytes(const void* data, size_t size, redpoll_model** out);
/** An ExecuTorch program. Optional: the `method`, and the tensors that it keeps in a .ptd file. */
REDPOLL_API redpoll_status redpoll_model_from_pte(const void* data, size_t size, const char* method,
                                                  const redpoll_tensors* external, redpoll_model** out);
/** Such as "lenet", with weights that depend on `seed` alone. */
REDPOLL_API redpoll_status redpoll_model_builtin(const char* name, uint64_t seed, redpoll_model** out);
REDPOLL_API void redpoll_model_free(redpoll_model* model);

/** As .redpoll, or .safetensors for the weights alone. The file appears whole or not at all. */
REDPOLL_API redpoll_status redpoll_model_save(const redpoll_model* model, const char* path);
/** As a .redpoll file. */
REDPOLL_API redpoll_status redpoll_model_to_bytes(const redpoll_model* model, redpoll_bytes** out);

/**
 * What it takes, as a table: `name`; `inputs` and `labels`, each a list of {name, dtype, shape}, where -1 is
 * a size that may vary; `classes`; the `mean` and `deviation` that its first input is normalised by; and
 * `data`, the whole description of docs/predict.md.
 */
REDPOLL_API const redpoll_value* redpoll_model_description(const redpoll_model* model);

/** A copy of the parameters and buffers, under PyTorch's names and in its layout. */
REDPOLL_API redpoll_status redpoll_model_weights(const redpoll_model* model, redpoll_tensors** out);

/* A change that fails leaves the model as it was. */

/** Refuses a missing or extra name, and a wrong shape. */
REDPOLL_API redpoll_status redpoll_model_set_weights(redpoll_model* model, const redpoll_tensors* weights);
/** One of PyTorch's, such as "cross_entropy" or "mse". */
REDPOLL_API redpoll_status redpoll_model_set_loss(redpoll_model* model, const char* name);
/** Trains the parameters that match a pattern, such as "head.*", and freezes the rest. */
REDPOLL_API redpoll_status redpoll_model_set_trainable(redpoll_model* model, const char* const* patterns,
                                                       size_t count);

/** Tolerances that leave room for another engine's rounding. */
#define REDPOLL_DEFAULT_RTOL 1e-3
#define REDPOLL_DEFAULT_ATOL 1e-5

/**
 * A device's self-test: runs the cases of a bundled program (.bpte), and succeeds only if every output is
 * within `atol + rtol * |actual|`. The error counts the cases that fail, and describes the first. Optional:
 * `external`, as above, and `cases`, which gets how many were run.
 */
REDPOLL_API redpoll_status redpoll_verify_bundle(const void* data, size_t size, double rtol, double atol,
                                                 const redpoll_tensors* external, size_t* cases);

#ifdef __cplusplus
}
#endif
