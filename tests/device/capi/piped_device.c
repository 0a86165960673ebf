/* A device for platforms that have no HTTP library here. The test that starts it makes its requests.
 *
 *   capi_piped_device ID POINTS.csv STATE_FOLDER UNMASKER_KEY
 *
 * It writes each request to standard output, and reads the reply from standard input. Both are a first line
 * ("METHOD PATH BODY_SIZE" or "STATUS BODY_SIZE"), lines of "name: value", an empty line, and the body. At
 * its end it writes "accepted COUNT".
 */
#include <redpoll/redpoll.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#define MAX_POINTS 1000

static void require(bool condition, const char* failure) {
  if (condition) return;
  fprintf(stderr, "piped device: %s\n", failure);
  exit(1);
}

static void check(redpoll_status status) {
  if (status != REDPOLL_OK) require(false, redpoll_last_error());
}

static void write_request(const redpoll_request* request) {
  printf("%s %s %lu\n", request->method, request->path, (unsigned long)request->body_size);
  for (size_t i = 0; i < request->header_count; ++i)
    printf("%s: %s\n", request->headers[i].name, request->headers[i].value);
  printf("\n");
  if (request->body_size > 0) fwrite(request->body, 1, request->body_size, stdout);
  fflush(stdout);
}

static void read_reply(redpoll_response* response) {
  char line[1024], name[64], value[512];
  int status = 0;
  unsigned long size = 0;
  require(fgets(line, sizeof line, stdin) && sscanf(line, "%d %lu", &status, &size) == 2, "no reply came");
  check(redpoll_response_set_status(response, status));
  while (fgets(line, sizeof line, stdin) && sscanf(line, "%63[^:\n]: %511[^\n]", name, value) == 2)
    check(redpoll_response_add_header(response, name, value));
  void* body = malloc(size + 1);
  require(body && fread(body, 1, size, stdin) == size, "the reply is cut short");
  check(redpoll_response_append(response, body, size));
  free(body);
}

static redpoll_status exchange(void* user, const redpoll_request* request, const redpoll_abort* abort,
                               redpoll_response* response) {
  (void)user, (void)abort;
  write_request(request);
  read_reply(response);
  return REDPOLL_OK;
}

static redpoll_dataset* read_points(const char* path) {
  static float points[MAX_POINTS][2];
  static int64_t labels[MAX_POINTS];
  FILE* file = fopen(path, "r");
  require(file != NULL, "cannot open the file of points");
  int64_t count = 0;
  int label;
  while (count < MAX_POINTS && fscanf(file, "%f,%f,%d", points[count], points[count] + 1, &label) == 3)
    labels[count++] = label;
  fclose(file);
  redpoll_tensor x = {REDPOLL_FLOAT32, 2, (int64_t[]){count, 2}, points};
  redpoll_tensor y = {REDPOLL_INT64, 1, &count, labels};
  redpoll_dataset* dataset;
  check(redpoll_dataset_from_arrays(&(redpoll_examples){&x, 1, &y, 1}, 0, &dataset));
  return dataset;
}

int main(int argc, char** argv) {
  require(argc == 5, "expected ID POINTS.csv STATE_FOLDER UNMASKER_KEY");
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY);
  _setmode(_fileno(stdout), _O_BINARY);
#endif
  redpoll_runner_options options = {.struct_size = sizeof options, .job = "job", .device = argv[1]};
  options.training = read_points(argv[2]);
  options.state_folder = argv[3];
  options.unmasker_key = argv[4];
  redpoll_runner* runner;
  check(redpoll_runner_create(&options, &runner));
  redpoll_dataset_free(options.training);

  const redpoll_transport transport = {.struct_size = sizeof transport, .send = exchange};
  check(redpoll_runner_run(runner, &transport));
  printf("accepted %ld\n", (long)redpoll_runner_outcome(runner)->accepted);
  redpoll_runner_free(runner);
}
