/* For tests/python/data/test_predict.py. It prints a line for each example: its value, and its probabilities.
 *
 *   capi_predict MODEL rows FILE.tsv
 *   capi_predict MODEL train FILE.tsv              trains on the rows first
 *   capi_predict MODEL pictures FILE WIDTH HEIGHT  of RGBA bytes, one after another */
#include <redpoll/redpoll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMaxBytes = 1 << 22, kMaxCells = 1 << 15, kMaxColumns = 32, kMaxPictures = 256 };

static char content[kMaxBytes];
static redpoll_cell cells[kMaxCells];
static const char* names[kMaxColumns];
static redpoll_picture pictures[kMaxPictures];

static void check(redpoll_status status) {
  if (status == REDPOLL_OK) return;
  fprintf(stderr, "%s\n", redpoll_last_error());
  exit(1);
}

static redpoll_cell cell_of(const char* text) {
  char* end = NULL;
  if (*text == 0) return redpoll_gap();
  const long long integer = strtoll(text, &end, 10);
  if (*end == 0) return redpoll_integer(integer);
  const double number = strtod(text, &end);
  return *end == 0 ? redpoll_number(number) : redpoll_text(text);
}

static redpoll_rows read_rows(void) {
  redpoll_rows rows = {names, 0, cells, 0};
  size_t count = 0;
  bool in_header = true;
  for (char* next = content; *next != 0 && count < kMaxCells && rows.column_count < kMaxColumns;) {
    char* end = next + strcspn(next, "\t\n");
    const bool ends_line = *end == '\n';
    *end = 0;
    if (in_header) {
      names[rows.column_count++] = next;
    } else {
      cells[count++] = cell_of(next);
      rows.row_count += ends_line;
    }
    in_header = in_header && !ends_line;
    next = end + 1;
  }
  return rows;
}

static void print(const redpoll_answer* answer) {
  const redpoll_tensor* probabilities = redpoll_answer_probabilities(answer);
  const size_t classes = probabilities ? (size_t)probabilities->shape[1] : 0;
  for (size_t i = 0; i < (size_t)redpoll_answer_values(answer)->shape[0]; ++i) {
    if (redpoll_answer_class(answer, i)) {
      fputs(redpoll_answer_class(answer, i), stdout);
    } else {
      printf("%.17g", redpoll_answer_number(answer, i));
    }
    for (size_t j = 0; j < classes; ++j)
      printf("\t%.9g", (double)((const float*)probabilities->data)[i * classes + j]);
    putchar('\n');
  }
  for (size_t i = 0; redpoll_answer_warning(answer, i); ++i)
    fprintf(stderr, "%s\n", redpoll_answer_warning(answer, i));
}

int main(int count, char** arguments) {
  FILE* file = count > 3 ? fopen(arguments[3], "rb") : NULL;
  if (file == NULL) return 2;
  const size_t size = fread(content, 1, kMaxBytes - 2, file);
  fclose(file);

  redpoll_model* model = NULL;
  redpoll_answer* answer = NULL;
  check(redpoll_model_load(arguments[1], &model));
  if (count == 6) {
    const int64_t width = strtol(arguments[4], NULL, 10);
    const int64_t height = strtol(arguments[5], NULL, 10);
    const size_t each = (size_t)(4 * width * height);
    size_t made = 0;
    for (; made < kMaxPictures && (made + 1) * each <= size; ++made)
      pictures[made] = (redpoll_picture){REDPOLL_RGBA, width, height, content + made * each, 0};
    check(redpoll_model_predict_pictures(model, pictures, made, &answer));
  } else {
    const redpoll_rows rows = read_rows();
    check(redpoll_model_predict_rows(model, &rows, &answer));
    if (strcmp(arguments[2], "train") == 0) {
      redpoll_dataset* dataset = NULL;
      check(redpoll_dataset_from_rows(model, &rows, &dataset));
      check(redpoll_model_train(model, dataset, NULL, NULL));
      redpoll_dataset_free(dataset);
      redpoll_answer_free(answer);
      check(redpoll_model_predict_rows(model, &rows, &answer));
    }
  }
  print(answer);
  redpoll_answer_free(answer);
  redpoll_model_free(model);
  return 0;
}
