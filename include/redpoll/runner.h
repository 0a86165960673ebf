/* A device in a federated job: it finds the job, trains and reports. redpoll.h has the rules. */
#pragma once

#include "redpoll/components.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct redpoll_pair {
  const char* name;
  const char* value;
} redpoll_pair;

/* HTTP, which the app supplies */

/**
 * Call it with the server's URL before the first request. It refuses plain HTTP beyond loopback, where others
 * could read the tokens and updates, unless that is allowed.
 */
REDPOLL_API redpoll_status redpoll_check_server(const char* url, bool allow_plain_http);

typedef struct redpoll_request {
  const char* method;
  const char* path; /* and query, already encoded; it starts with "/" and follows the server's URL */
  const redpoll_pair* headers;
  size_t header_count;
  const void* body;
  size_t body_size;
  uint64_t max_reply_bytes;
  int64_t timeout_ms; /* if not 0, it gives a task back: make it even after a stop, but give up after this */
  /* If not null, the request goes here in place of the server's URL, such as "https://cdn.example.org". It
   * fetches a base, and has no credential: add none. Fail it if `redpoll_check_server` refuses this. */
  const char* origin;
} redpoll_request;

/** Takes a reply as it arrives. Give it what came even if the reply is cut short: a download resumes there.
 */
typedef struct redpoll_response redpoll_response;

REDPOLL_API redpoll_status redpoll_response_set_status(redpoll_response* response, int32_t http_status);
/** Only Retry-After and Content-Range matter, in any case. */
REDPOLL_API redpoll_status redpoll_response_add_header(redpoll_response* response, const char* name,
                                                       const char* value);
/** Fails past the request's `max_reply_bytes`: stop reading then. */
REDPOLL_API redpoll_status redpoll_response_append(redpoll_response* response, const void* data, size_t size);
/** Says that the server cannot have seen the request, since no connection was made. If in doubt, do not. */
REDPOLL_API redpoll_status redpoll_response_mark_unsent(redpoll_response* response);

typedef struct redpoll_transport {
  size_t struct_size;
  void* user;
  /**
   * Makes the request. Follow no redirect, give up on a silent server, and return soon after `abort` is
   * triggered. Return REDPOLL_OK for a whole reply of any HTTP status, and REDPOLL_IO for what may pass,
   * which is retried. If no reply came, REDPOLL_INVALID ends the run: it is for such faults as a bad
   * certificate.
   */
  redpoll_status (*send)(void* user, const redpoll_request* request, const redpoll_abort* abort,
                         redpoll_response* response);
} redpoll_transport;

/* The rest of the platform */

enum { REDPOLL_LOG_DEBUG = 0, REDPOLL_LOG_INFO = 1, REDPOLL_LOG_WARNING = 2, REDPOLL_LOG_ERROR = 3 };

/** Every callback is optional, but the three of storage go together. */
typedef struct redpoll_host {
  size_t struct_size;
  void* user;
  void (*release)(void* user);

  /**
   * Records that outlast a restart, the device's credential among them. Keys are short, and made of
   * lower-case letters, digits and "-". `read` appends to `content`, or returns REDPOLL_NOT_FOUND.
   */
  redpoll_status (*read)(void* user, const char* key, redpoll_bytes* content);
  redpoll_status (*write)(void* user, const char* key, const void* data, size_t size);
  redpoll_status (*remove)(void* user, const char* key);

  /** Such as charging, idle and unmetered. Asked before each request and each training step. */
  bool (*may_train)(void* user);
  /** One line, with no secret in it. */
  void (*log)(void* user, int32_t severity, const char* message);
  /** Since the Unix epoch. */
  int64_t (*now_ms)(void* user);
  /** For `redpoll_runner_run`. It may return early, and should soon after `abort` is triggered. */
  void (*sleep_ms)(void* user, int64_t span, const redpoll_abort* abort);
  /** Random bytes that are fit for secrets. */
  redpoll_status (*entropy)(void* user, void* data, size_t size);
} redpoll_host;

/** For examples that differ from task to task. */
typedef struct redpoll_data_source {
  size_t struct_size;
  void* user;
  void (*release)(void* user);
  /**
   * Asked once for each task, with "train" or "evaluate". The library takes over the handle that you put in
   * `out`, so use `redpoll_dataset_share` for one that you keep. Leave it null if there are no examples.
   */
  redpoll_status (*get_dataset)(void* user, const char* type, redpoll_context* context,
                                redpoll_dataset** out);
  int64_t has_held_out; /* not 0 if it can answer "evaluate" */
} redpoll_data_source;

/** See store.h. */
typedef struct redpoll_store redpoll_store;

/* The runner */

enum { REDPOLL_PROTOCOL_REDPOLL = 0, REDPOLL_PROTOCOL_FLARE = 1 };
enum { REDPOLL_NO_LIMIT = -1 };

/** `job` is required, and one of `training`, `training_store`, `data_source` and `only_fetches`. */
typedef struct redpoll_runner_options {
  size_t struct_size;
  const char* job;    /* its name */
  const char* token;  /* the job's enrolment token, or a JWT */
  const char* device; /* its id; by default the stored one, or else a random one */
  int32_t protocol;
  const redpoll_pair* info; /* such as "platform" and "app_version" */
  size_t info_count;

  redpoll_dataset* training;
  redpoll_dataset* held_out; /* with it, the device takes evaluation tasks too */
  const redpoll_data_source* data_source;
  const redpoll_model* model; /* for FLARE's `weights` payload, which has no program */

  const redpoll_host* host;
  /* In place of the host's storage. With neither, each run is a new device, which declines private and masked
   * jobs. */
  const char* state_folder;

  const redpoll_registry* registry;
  redpoll_components in_filters; /* the app's own come before the job's */
  redpoll_components out_filters;
  redpoll_components handlers;
  const redpoll_abort* abort; /* it does what `redpoll_runner_stop` does */

  /* Each of these may be REDPOLL_NO_LIMIT. */
  int64_t memory_ceiling;    /* bytes that a task may need; by default no limit */
  int64_t job_timeout_ms;    /* for the job to appear; by default a minute */
  int64_t server_timeout_ms; /* for a server that is away; by default no limit */
  int64_t failure_limit;     /* tasks in a row that are declined for a fault, to end the run; by default 1 */

  int64_t keeps_model; /* not 0 for `redpoll_runner_model`; it costs an idle device a copy of the model */

  /* What the app demands, whatever a job says. A task that gives less is declined, as is scoring. */
  const char* unmasker_key; /* in hexadecimal: send nothing but updates that are masked for this unmasker */
  int64_t min_threshold;    /* the fewest updates in a sum that it may release; by default 2 */
  double max_clip_norm;     /* of the change to parameters and buffers together; by default any */

  /* Optional: a JSON object that sets any option of docs/device.md by its name, in place of a member above,
   * such as {"max_epsilon": 8, "delta": 1e-6}. An unknown name, null, or a wrong type or range is an error.
   */
  const char* json;

  /* In place of `training` and of `held_out`. Each task gets the examples that the store has at its start. */
  redpoll_store* training_store;
  redpoll_store* held_out_store;

  /* Not 0 for a runner that does not train, but fetches the job's published model for `redpoll_runner_model`.
   * It needs no data, and may share its `state_folder` with one that trains. */
  int64_t only_fetches;

  /* In place of `token`, for one that expires. Before each enrolment it is called as work of its own, and
   * appends a token that is still good. Return REDPOLL_IO while offline, which is retried as a server that is
   * away is. */
  redpoll_status (*fresh_token)(void* user, redpoll_bytes* token);
  void* token_user; /* it must outlive the runner */
} redpoll_runner_options;

/** It refuses a call that overlaps another, or comes from one of its callbacks, except for `_stop`. */
typedef struct redpoll_runner redpoll_runner;

/** Checks the options, and reads or makes the device's identity. It makes no request. */
REDPOLL_API redpoll_status redpoll_runner_create(const redpoll_runner_options* options, redpoll_runner** out);
REDPOLL_API void redpoll_runner_free(redpoll_runner* runner);

/** Blocks until the end: REDPOLL_OK once the job is over, REDPOLL_CANCELLED if it was stopped, or an error.
 */
REDPOLL_API redpoll_status redpoll_runner_run(redpoll_runner* runner, const redpoll_transport* transport);
/**
 * For a platform's job scheduler: the same, but it also returns REDPOLL_OK when one task has ended or there
 * is cause to wait, and never sleeps. Call it again, on this runner or a new one with the same storage, while
 * the outcome's ending is REDPOLL_NOT_YET.
 */
REDPOLL_API redpoll_status redpoll_runner_run_once(redpoll_runner* runner,
                                                   const redpoll_transport* transport);

/**
 * Any thread may call this at any time, callbacks too. Training stops within a step, and the run ends for
 * good. A finished update stays in storage for the next runner.
 */
REDPOLL_API void redpoll_runner_stop(redpoll_runner* runner);

enum { REDPOLL_NOT_YET = 0, REDPOLL_FINISHED = 1, REDPOLL_STOPPED = 2, REDPOLL_FAILED = 3 };

typedef struct redpoll_outcome {
  int32_t ending;
  redpoll_status error;   /* the latest, also if the runner went on after it */
  const char* message;    /* that error's; no text here is null */
  const char* reason;     /* why it finished or waits, such as "finished", "round_full" or "offline" */
  const char* device;     /* its id */
  int64_t retry_after_ms; /* after `_run_once` or `_next_once`: when it is worth calling again */
  int64_t tasks;          /* that have ended in any way, in this runner's life */
  int64_t accepted;       /* updates and scores that the server took */
  int64_t declined;
  int64_t model_version; /* that of `redpoll_runner_model`; -1 while there is none */
  const char* model_job_id;
  double epsilon; /* spent on private jobs in all its runs, at the option `delta`; infinite if that is lost */
  int64_t turns;  /* the updates that it has counted in those runs */
} redpoll_outcome;

/** How things stand, until the next call on the runner. Null if the runner refuses the call. */
REDPOLL_API const redpoll_outcome* redpoll_runner_outcome(redpoll_runner* runner);

/**
 * A model to predict with, joined with the device's own private layers; REDPOLL_NOT_FOUND while there is
 * none. With `keeps_model` it is that of the latest task that was not declined, and the final version once
 * the job has finished. With `only_fetches` it is the last good published one: before the run, or after one
 * that failed, that is the one in storage.
 */
REDPOLL_API redpoll_status redpoll_runner_model(redpoll_runner* runner, redpoll_model** out);

/* The runner without blocking, for an event loop */

enum {
  REDPOLL_ACTION_REQUEST = 0, /* make `request`, fill `response` on any thread, then call `_deliver` */
  REDPOLL_ACTION_WORK = 1,    /* call `_work`, on a thread that may be busy for long */
  REDPOLL_ACTION_WAIT = 2,    /* call `_next` again after `wait_ms`; sooner does no harm */
  REDPOLL_ACTION_END = 3      /* see the outcome */
};

typedef struct redpoll_action {
  int32_t kind;
  const redpoll_request* request; /* these two are valid until `_deliver` */
  redpoll_response* response;
  int64_t wait_ms;
  const char*
      task; /* of the work, such as "train", or "@token" for `fresh_token`: an app may fetch that first */
} redpoll_action;

/** Lends the next action. Until a request or work is answered, it gives the same one again. */
REDPOLL_API redpoll_status redpoll_runner_next(redpoll_runner* runner, const redpoll_action** action);
/**
 * The same for a job scheduler, by the rule of `_run_once`: it gives REDPOLL_ACTION_END in place of a wait,
 * and as soon as one task has ended.
 */
REDPOLL_API redpoll_status redpoll_runner_next_once(redpoll_runner* runner, const redpoll_action** action);
/** Hands in the response. `result` is what a transport would return; `message` is optional, and says why. */
REDPOLL_API redpoll_status redpoll_runner_deliver(redpoll_runner* runner, redpoll_status result,
                                                  const char* message);
/** Runs the task. If the task fails this still succeeds: the outcome has the error. */
REDPOLL_API redpoll_status redpoll_runner_work(redpoll_runner* runner);

#ifdef __cplusplus
}
#endif
