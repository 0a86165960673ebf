/* An app's examples: arrays in memory, or a stream of batches. redpoll.h has the rules. */
#pragma once

#include "redpoll/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A tensor for each input and each label of a model, in its order, with the example as the first axis. */
typedef struct redpoll_examples {
  const redpoll_tensor* inputs;
  size_t input_count;
  const redpoll_tensor* labels;
  size_t label_count;
} redpoll_examples;

/** Examples that own their numbers, as a data set gives them and a transform changes them. */
typedef struct redpoll_batch redpoll_batch;

typedef int32_t redpoll_part;
enum { REDPOLL_INPUT = 0, REDPOLL_LABEL = 1 };

REDPOLL_API redpoll_status redpoll_batch_create(redpoll_batch** out);
REDPOLL_API void redpoll_batch_free(redpoll_batch* batch);
/** How many examples it has. */
REDPOLL_API int64_t redpoll_batch_size(const redpoll_batch* batch);
/** How many tensors that part has. */
REDPOLL_API size_t redpoll_batch_count(const redpoll_batch* batch, redpoll_part part);
/** Points `tensor` at the batch's own memory. */
REDPOLL_API redpoll_status redpoll_batch_get(const redpoll_batch* batch, redpoll_part part, size_t index,
                                             redpoll_tensor* tensor);
/** A tensor's elements, to be changed in place. */
REDPOLL_API void* redpoll_batch_edit(redpoll_batch* batch, redpoll_part part, size_t index);
/** Replaces a tensor, or adds one if `index` is the part's count. */
REDPOLL_API redpoll_status redpoll_batch_set(redpoll_batch* batch, redpoll_part part, size_t index,
                                             const redpoll_tensor* tensor);

/** It keeps a position in its examples, so one runner or training at a time may use it. */
typedef struct redpoll_dataset redpoll_dataset;

/**
 * Bytes that are pixels are divided by 255 for a model that takes floats. The model remembers whether they
 * are. If it does not, this flag says that they are, and without it their shape decides; see docs/data.md.
 */
enum { REDPOLL_PIXELS = 1 };

/**
 * Copies the examples. Training shuffles them as the job says, so a device computes the same bits as a
 * simulated one with the same id. `flags` is 0 or REDPOLL_PIXELS.
 */
REDPOLL_API redpoll_status redpoll_dataset_from_arrays(const redpoll_examples* examples, uint32_t flags,
                                                       redpoll_dataset** out);

/** Examples that need not fit in memory. Types are converted to the model's, with no scaling. */
typedef struct redpoll_stream {
  size_t struct_size;
  void* user;
  void (*release)(void* user);
  /** How many examples a pass has. */
  redpoll_status (*size)(void* user, int64_t* size);
  /** Puts the next `count` examples into the empty `batch`. Fewer, or none, end the pass. */
  redpoll_status (*next_batch)(void* user, int64_t count, redpoll_batch* batch);
  /** Comes before each pass, the first too. Shuffling is up to you. */
  redpoll_status (*reset)(void* user);
} redpoll_stream;

REDPOLL_API redpoll_status redpoll_dataset_from_stream(const redpoll_stream* stream, redpoll_dataset** out);
/** Another handle to the same data set. */
REDPOLL_API redpoll_status redpoll_dataset_share(redpoll_dataset* dataset, redpoll_dataset** out);
REDPOLL_API void redpoll_dataset_free(redpoll_dataset* dataset);

/** For an executor of your own, which reads a data set as the built-in one does. */
REDPOLL_API redpoll_status redpoll_dataset_size(redpoll_dataset* dataset, int64_t* size);
REDPOLL_API redpoll_status redpoll_dataset_reset(redpoll_dataset* dataset);
REDPOLL_API redpoll_status redpoll_dataset_next_batch(redpoll_dataset* dataset, int64_t count,
                                                      redpoll_batch* batch);

#ifdef __cplusplus
}
#endif
