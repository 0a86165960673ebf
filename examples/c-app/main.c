/* A device in C. It trains on a file of "a,b,label" lines, which never leave it, until the job ends.
 *
 *   REDPOLL_TOKEN=... c-app URL JOB POINTS.csv STATE_FOLDER
 */
#include <redpoll/redpoll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "curl_transport.h"

#define MAX_POINTS 10000

static float points[MAX_POINTS][2];
static int64_t labels[MAX_POINTS];
static redpoll_abort* interrupt;

static void on_signal(int number) { (void)number, redpoll_abort_trigger(interrupt); }

static void on_log(void* file, int32_t severity, const char* message) {
  if (severity >= REDPOLL_LOG_INFO) fprintf(file, "%s\n", message);
}

static void check(redpoll_status status) {
  if (status == REDPOLL_OK) return;
  fprintf(stderr, "c-app: %s\n", redpoll_last_error());
  exit(1);
}

static redpoll_dataset* read_points(const char* path) {
  FILE* file = fopen(path, "r");
  if (!file) check(redpoll_fail(REDPOLL_IO, "cannot open the file of points"));
  int64_t count = 0;
  for (int label; count < MAX_POINTS; labels[count++] = label) {
    if (fscanf(file, "%f,%f,%d ", &points[count][0], &points[count][1], &label) != 3) break;
  }
  if (!feof(file)) check(redpoll_fail(REDPOLL_INVALID, "expected at most 10000 lines of a,b,label"));
  fclose(file);
  redpoll_tensor x = {REDPOLL_FLOAT32, 2, (int64_t[]){count, 2}, points};
  redpoll_tensor y = {REDPOLL_INT64, 1, &count, labels};
  redpoll_dataset* dataset;
  check(redpoll_dataset_from_arrays(&(redpoll_examples){&x, 1, &y, 1}, 0, &dataset));
  return dataset;
}

int main(int argc, char** argv) {
  if (argc != 5) check(redpoll_fail(REDPOLL_INVALID, "usage: c-app URL JOB POINTS.csv STATE_FOLDER"));
  check(redpoll_abort_create(NULL, &interrupt));
  signal(SIGINT, on_signal);

  redpoll_host host = {sizeof host, .user = stderr, .log = on_log};
  redpoll_runner_options options = {sizeof options, .job = argv[2], .host = &host, .abort = interrupt};
  options.token = getenv("REDPOLL_TOKEN");
  options.training = read_points(argv[3]);
  options.state_folder = argv[4];
  redpoll_runner* runner;
  check(redpoll_runner_create(&options, &runner));
  redpoll_dataset_free(options.training);

  redpoll_transport transport;
  const bool allow_plain_http = getenv("REDPOLL_ALLOW_PLAIN_HTTP") != NULL;
  check(curl_transport_open(argv[1], getenv("REDPOLL_CA_FILE"), allow_plain_http, &transport));
  check(redpoll_runner_run(runner, &transport));
  const redpoll_outcome* outcome = redpoll_runner_outcome(runner);
  printf("%s: %s, after %ld updates\n", outcome->device, outcome->reason, (long)outcome->accepted);
  curl_transport_close(&transport);
  redpoll_runner_free(runner);
}
