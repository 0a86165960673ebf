/* The parts that an app plugs into a task: transforms, filters, executors and event handlers. One that fails
 * ends the task, which is declined; REDPOLL_CANCELLED gives the task back. redpoll.h has the rules. */
#pragma once

#include "redpoll/data.h"
#include "redpoll/model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct redpoll_component redpoll_component;

/* The envelope of a task or a result. It is always borrowed. */

typedef struct redpoll_dxo redpoll_dxo;

/** "model" for a task or trained weights, "model_diff" for new minus old, or "metrics" for a score. */
REDPOLL_API const char* redpoll_dxo_kind(const redpoll_dxo* dxo);
/** The trainable parameters. */
REDPOLL_API const redpoll_tensors* redpoll_dxo_weights(const redpoll_dxo* dxo);
/** What else training writes, such as running statistics: values, never differences. */
REDPOLL_API const redpoll_tensors* redpoll_dxo_buffers(const redpoll_dxo* dxo);
/** Two tables. The server gets `dataset_size` and `loss` from a trained result's meta. */
REDPOLL_API const redpoll_value* redpoll_dxo_data(const redpoll_dxo* dxo);
REDPOLL_API const redpoll_value* redpoll_dxo_meta(const redpoll_dxo* dxo);

REDPOLL_API redpoll_status redpoll_dxo_set_kind(redpoll_dxo* dxo, const char* kind);
REDPOLL_API redpoll_tensors* redpoll_dxo_edit_weights(redpoll_dxo* dxo);
REDPOLL_API redpoll_tensors* redpoll_dxo_edit_buffers(redpoll_dxo* dxo);
REDPOLL_API redpoll_value* redpoll_dxo_edit_data(redpoll_dxo* dxo);
REDPOLL_API redpoll_value* redpoll_dxo_edit_meta(redpoll_dxo* dxo);
REDPOLL_API redpoll_status redpoll_dxo_copy(redpoll_dxo* to, const redpoll_dxo* from);

/* What the components of one task share. It is always borrowed. */

typedef struct redpoll_context redpoll_context;

typedef struct redpoll_task {
  const char* job_name;
  const char* job_id;
  const char* device;
  const char* name; /* "train" or "evaluate" */
  const char* id;
  int64_t version;  /* of the model */
  uint64_t seed;    /* the job's */
  bool is_training; /* a transform that augments should do nothing unless this is set */
} redpoll_task;

REDPOLL_API const redpoll_task* redpoll_context_task(const redpoll_context* context);
/** Whether to give up: the abort signal is triggered, or the host says that training may not go on. */
REDPOLL_API bool redpoll_context_aborted(const redpoll_context* context);
/** For a transform: 64 random bits, from the seed, device, version, epoch, step, its index and `counter`. */
REDPOLL_API uint64_t redpoll_context_random(const redpoll_context* context, uint64_t counter);
/** The task's programs and frozen weights. Those that train are in its DXO. */
REDPOLL_API redpoll_status redpoll_context_model(const redpoll_context* context, redpoll_model** out);
/** Asks the data source for "train" or "evaluate". REDPOLL_NOT_FOUND if it has none. */
REDPOLL_API redpoll_status redpoll_context_dataset(redpoll_context* context, const char* type,
                                                   redpoll_dataset** out);
/** One of the job's, by its name. */
REDPOLL_API redpoll_status redpoll_context_component(const redpoll_context* context, const char* name,
                                                     redpoll_component** out);
/** The job's `data.label`, `features` and `header`, as a table, for a data source that reads tables. */
REDPOLL_API const redpoll_value* redpoll_context_data_settings(const redpoll_context* context);
/** Notes that components leave each other; null if there is no such. */
REDPOLL_API const redpoll_value* redpoll_context_property(const redpoll_context* context, const char* key);
REDPOLL_API redpoll_status redpoll_context_set_property(redpoll_context* context, const char* key,
                                                        const char* json);
/** Calls the event handlers. `json` is optional. */
REDPOLL_API redpoll_status redpoll_context_fire(redpoll_context* context, const char* type, const char* json);
/** What the server is told if the task fails: "no_data", "memory", "unsupported", or by default "failed". */
REDPOLL_API redpoll_status redpoll_context_set_decline_reason(redpoll_context* context, const char* reason);

/* Components */

typedef struct redpoll_event {
  /** "before_train" {time}, "loss_generated" {loss, epoch, iter}, "after_train" {time}, or an app's own. */
  const char* type;
  const redpoll_value* data;
  const redpoll_dxo* result; /* after training; otherwise null */
} redpoll_event;

/** Set one of the last four. A component with none serves only as an argument of others. */
typedef struct redpoll_callbacks {
  size_t struct_size;
  void* user;
  void (*release)(void* user);
  /** Changes a batch before it is fitted to the model. */
  redpoll_status (*transform)(void* user, redpoll_batch* batch, redpoll_context* context);
  /** Changes a task on its way in, or a result on its way out. */
  redpoll_status (*filter)(void* user, redpoll_dxo* dxo, redpoll_context* context);
  /** Fills the empty `result`, with the task's names and shapes. */
  redpoll_status (*execute)(void* user, const redpoll_dxo* task, redpoll_context* context,
                            redpoll_dxo* result);
  redpoll_status (*handle_event)(void* user, const redpoll_event* event, redpoll_context* context);
} redpoll_callbacks;

/** A list, in options. */
typedef struct redpoll_components {
  redpoll_component* const* items;
  size_t count;
} redpoll_components;

REDPOLL_API redpoll_status redpoll_component_create(const redpoll_callbacks* callbacks,
                                                    redpoll_component** out);
/** Another handle to the same component. */
REDPOLL_API redpoll_status redpoll_component_share(redpoll_component* component, redpoll_component** out);
REDPOLL_API void redpoll_component_free(redpoll_component* component);
/** The `user` that it was made with; null for a built-in one. */
REDPOLL_API void* redpoll_component_user(const redpoll_component* component);

/** For a component that builds on another, such as an executor around the built-in trainer. */
REDPOLL_API redpoll_status redpoll_component_transform(redpoll_component* component, redpoll_batch* batch,
                                                       redpoll_context* context);
REDPOLL_API redpoll_status redpoll_component_filter(redpoll_component* component, redpoll_dxo* dxo,
                                                    redpoll_context* context);
REDPOLL_API redpoll_status redpoll_component_execute(redpoll_component* component, const redpoll_dxo* task,
                                                     redpoll_context* context, redpoll_dxo* result);

/* The types that a job's config may name */

/** One component's `args`. They are always borrowed. */
typedef struct redpoll_arguments redpoll_arguments;

/** A table, in which "@name" stands as it was written. */
REDPOLL_API const redpoll_value* redpoll_arguments_table(const redpoll_arguments* arguments);
/** The component that `value`, an "@name" from that table, stands for. */
REDPOLL_API redpoll_status redpoll_arguments_resolve(const redpoll_arguments* arguments,
                                                     const redpoll_value* value, redpoll_component** out);

typedef struct redpoll_factory {
  size_t struct_size;
  void* user;
  void (*release)(void* user);
  /** The library takes over the handle that you put in `out`. */
  redpoll_status (*create)(void* user, const redpoll_arguments* arguments, redpoll_component** out);
} redpoll_factory;

typedef struct redpoll_registry redpoll_registry;

/** With the built-in types. */
REDPOLL_API redpoll_status redpoll_registry_create(redpoll_registry** out);
REDPOLL_API void redpoll_registry_free(redpoll_registry* registry);
/** Replaces a type of the same name. */
REDPOLL_API redpoll_status redpoll_registry_add(redpoll_registry* registry, const char* type,
                                                const redpoll_factory* factory);
/** Builds one, such as "Transform.Flip". `json` is optional: a table of its arguments. */
REDPOLL_API redpoll_status redpoll_registry_build(const redpoll_registry* registry, const char* type,
                                                  const char* json, redpoll_component** out);

#ifdef __cplusplus
}
#endif
