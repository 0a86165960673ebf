/* Training and prediction on this device alone. redpoll.h has the rules. */
#pragma once

#include <string.h>

#include "redpoll/components.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { REDPOLL_SGD = 0, REDPOLL_ADAM = 1, REDPOLL_ADAMW = 2 };

/** The members mean what they mean in `torch.optim`. Start from one of the three functions below. */
typedef struct redpoll_optimizer {
  size_t struct_size;
  int32_t rule;
  bool nesterov; /* SGD */
  bool amsgrad;  /* Adam and AdamW */
  double learning_rate;
  double weight_decay;
  double momentum, dampening;   /* SGD */
  double beta1, beta2, epsilon; /* Adam and AdamW */
  double proximal_mu;           /* FedProx's pull towards the weights at the start */
  double max_gradient_norm;     /* 0 for no clipping */
  /* Optional: a JSON object that sets any of the optimiser's keys of a job's `[local]` by its name, in place
   * of a member above. An unknown name, a wrong value, or a key of another rule is an error. */
  const char* json;
} redpoll_optimizer;

static inline redpoll_optimizer redpoll_sgd(double learning_rate) {
  redpoll_optimizer optimizer;
  memset(&optimizer, 0, sizeof optimizer);
  optimizer.struct_size = sizeof optimizer;
  optimizer.learning_rate = learning_rate;
  return optimizer;
}

static inline redpoll_optimizer redpoll_adam(double learning_rate) {
  redpoll_optimizer optimizer = redpoll_sgd(learning_rate);
  optimizer.rule = REDPOLL_ADAM;
  optimizer.beta1 = 0.9;
  optimizer.beta2 = 0.999;
  optimizer.epsilon = 1e-8;
  return optimizer;
}

static inline redpoll_optimizer redpoll_adamw(double learning_rate) {
  redpoll_optimizer optimizer = redpoll_adam(learning_rate);
  optimizer.rule = REDPOLL_ADAMW;
  optimizer.weight_decay = 0.01;
  return optimizer;
}

/* A whole data set at once */

typedef struct redpoll_train_options {
  size_t struct_size;
  int64_t epochs;                     /* by default 1 */
  int64_t batch_size;                 /* by default 10, or the one that the model was exported for */
  uint64_t seed;                      /* of shuffling, dropout and transforms */
  const redpoll_optimizer* optimizer; /* by default SGD at 0.1 */
  redpoll_components transforms;      /* by default those that the model remembers */
  redpoll_components handlers;        /* they get "loss_generated" after each step */
  const redpoll_abort* abort;         /* asked before each step */
  /* Optional: as the optimiser's, for any training option, such as {"shuffle": false}. It is read last. */
  const char* json;
} redpoll_train_options;

/**
 * Trains as a device does in a task: it shuffles, transforms, and normalises as the model says. On failure,
 * or if training diverges or is aborted, the model stays as it was. Optional: `options`, and `loss`, which
 * gets the mean.
 */
REDPOLL_API redpoll_status redpoll_model_train(redpoll_model* model, redpoll_dataset* dataset,
                                               const redpoll_train_options* options, double* loss);

/* A step at a time */

/**
 * Holds its own weights. Tensors reach the model as they are, with no normalisation; any float type serves
 * for floats, and any integer type for integers. The first call at a batch shape compiles a plan, and later
 * steps allocate nothing. A call that is refused changes nothing, and so is one that overlaps another.
 */
typedef struct redpoll_trainer redpoll_trainer;

/** `optimizer` is optional: by default SGD at 0.1. */
REDPOLL_API redpoll_status redpoll_trainer_create(const redpoll_model* model,
                                                  const redpoll_optimizer* optimizer, redpoll_trainer** out);
REDPOLL_API void redpoll_trainer_free(redpoll_trainer* trainer);

/** One step of the optimiser. `loss` is optional in these three, and gets the loss before any change. */
REDPOLL_API redpoll_status redpoll_trainer_step(redpoll_trainer* trainer, const redpoll_examples* batch,
                                                float* loss);
/** In evaluation mode. */
REDPOLL_API redpoll_status redpoll_trainer_evaluate(redpoll_trainer* trainer, const redpoll_examples* batch,
                                                    float* loss);
/** Those that a step would use, named as the parameters are. */
REDPOLL_API redpoll_status redpoll_trainer_gradients(redpoll_trainer* trainer, const redpoll_examples* batch,
                                                     float* loss, redpoll_tensors** out);
/** The model's outputs in evaluation mode, named "0", "1" and so on. */
REDPOLL_API redpoll_status redpoll_trainer_predict(redpoll_trainer* trainer, const redpoll_tensor* inputs,
                                                   size_t input_count, redpoll_tensors** out);
/**
 * The same for inputs as a data set holds them: they are transformed and scaled as the model says, and the
 * scaling of its targets is undone. `flags` is 0 or REDPOLL_PIXELS.
 */
REDPOLL_API redpoll_status redpoll_trainer_infer(redpoll_trainer* trainer, const redpoll_tensor* inputs,
                                                 size_t input_count, uint32_t flags, redpoll_tensors** out);

/** As those of a model. Setting weights leaves the optimiser's state alone. */
REDPOLL_API redpoll_status redpoll_trainer_weights(redpoll_trainer* trainer, redpoll_tensors** out);
REDPOLL_API redpoll_status redpoll_trainer_set_weights(redpoll_trainer* trainer,
                                                       const redpoll_tensors* weights);
/** The model with the weights of this moment, to be saved. */
REDPOLL_API redpoll_status redpoll_trainer_model(redpoll_trainer* trainer, redpoll_model** out);

/** Keeps the optimiser's state. */
REDPOLL_API redpoll_status redpoll_trainer_set_learning_rate(redpoll_trainer* trainer, double learning_rate);
/** Starts a fresh one, with no momentum. */
REDPOLL_API redpoll_status redpoll_trainer_set_optimizer(redpoll_trainer* trainer,
                                                         const redpoll_optimizer* optimizer);
/** The most threads that a call may use, the caller's included. It is 1 at first, and 0 chooses them as a
 * runner does. Results do not depend on it. */
REDPOLL_API redpoll_status redpoll_trainer_set_threads(redpoll_trainer* trainer, int32_t count);
/** Restarts the random numbers of dropout. */
REDPOLL_API redpoll_status redpoll_trainer_seed(redpoll_trainer* trainer, uint64_t seed);

#ifdef __cplusplus
}
#endif
