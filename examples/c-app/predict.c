/* An app that only predicts. It fetches the job's published model, or uses the kept one if that fails, and
 * prints the outputs for one point.
 *
 *   REDPOLL_TOKEN=... c-predict URL JOB STATE_FOLDER A B
 */
#include <redpoll/redpoll.h>
#include <stdio.h>
#include <stdlib.h>

#include "curl_transport.h"

static void check(redpoll_status status) {
  if (status == REDPOLL_OK) return;
  fprintf(stderr, "c-predict: %s\n", redpoll_last_error());
  exit(1);
}

static redpoll_model* published_model(const char* url, const char* job, const char* state_folder) {
  redpoll_runner_options options = {sizeof options, .job = job, .state_folder = state_folder,
                                    .only_fetches = 1};
  options.token = getenv("REDPOLL_TOKEN");
  redpoll_runner* runner;
  check(redpoll_runner_create(&options, &runner));

  redpoll_transport transport;
  const bool allow_plain_http = getenv("REDPOLL_ALLOW_PLAIN_HTTP") != NULL;
  check(curl_transport_open(url, getenv("REDPOLL_CA_FILE"), allow_plain_http, &transport));
  if (redpoll_runner_run(runner, &transport) != REDPOLL_OK)
    fprintf(stderr, "warning: %s\n", redpoll_last_error());
  curl_transport_close(&transport);

  redpoll_model* model;
  check(redpoll_runner_model(runner, &model));
  const redpoll_outcome* outcome = redpoll_runner_outcome(runner);
  printf("version %ld (%s):", (long)outcome->model_version, outcome->reason);
  redpoll_runner_free(runner);
  return model;
}

int main(int argc, char** argv) {
  if (argc != 6) check(redpoll_fail(REDPOLL_INVALID, "usage: c-predict URL JOB STATE_FOLDER A B"));
  redpoll_model* model = published_model(argv[1], argv[2], argv[3]);
  float point[] = {strtof(argv[4], NULL), strtof(argv[5], NULL)};
  redpoll_tensor input = {REDPOLL_FLOAT32, 2, (int64_t[]){1, 2}, point};
  redpoll_answer* answer;
  check(redpoll_model_predict_tensors(model, &input, 1, &answer));
  const float* outputs = redpoll_answer_output(answer, 0)->data;
  printf(" %f %f\n", outputs[0], outputs[1]);
  redpoll_answer_free(answer);
  redpoll_model_free(model);
}
