/* Trains LeNet through the C interface alone, and fails unless it learns. It also runs on Arm, under qemu. */
#include <redpoll/redpoll.h>
#include <stdio.h>
#include <stdlib.h>

#define BATCH 10
#define CLASSES 10
#define SIDE 28
#define STEPS 40

static float images[BATCH][SIDE][SIDE];
static int64_t labels[BATCH];

static void check(redpoll_status status) {
  if (status == REDPOLL_OK) return;
  fprintf(stderr, "%s\n", redpoll_last_error());
  exit(1);
}

/* Fresh noise each time, with a bright square at a place that tells the class. */
static void draw(void) {
  static uint32_t state = 1;
  for (int i = 0; i < BATCH; ++i) {
    const int label = (int)(labels[i] = i % CLASSES);
    for (int y = 0; y < SIDE; ++y) {
      for (int x = 0; x < SIDE; ++x) {
        state = state * 1664525U + 1013904223U;
        images[i][y][x] = (float)(state >> 24) / 1024 + (y / 7 * 4 + x / 7 == label ? 1.0F : 0.0F);
      }
    }
  }
}

static int count_correct(const float* scores) {
  int correct = 0;
  for (int i = 0; i < BATCH; ++i, scores += CLASSES) {
    int best = 0;
    for (int label = 1; label < CLASSES; ++label) best = scores[label] > scores[best] ? label : best;
    correct += best == labels[i];
  }
  return correct;
}

int main(void) {
  const redpoll_tensor x = {REDPOLL_FLOAT32, 4, (int64_t[]){BATCH, 1, SIDE, SIDE}, images};
  const redpoll_tensor y = {REDPOLL_INT64, 1, (int64_t[]){BATCH}, labels};
  const redpoll_optimizer optimizer = redpoll_adam(0.003);
  redpoll_model* model;
  redpoll_trainer* trainer;
  check(redpoll_model_load("builtin:lenet", &model));
  check(redpoll_trainer_create(model, &optimizer, &trainer));
  redpoll_model_free(model);

  float first = 0, last = 0;
  for (int step = 0; step < STEPS; ++step) {
    draw();
    check(redpoll_trainer_step(trainer, &(redpoll_examples){&x, 1, &y, 1}, step == 0 ? &first : &last));
  }

  draw();
  redpoll_tensors* outputs;
  redpoll_tensor scores;
  check(redpoll_trainer_predict(trainer, &x, 1, &outputs));
  check(redpoll_tensors_get(outputs, 0, &scores));
  const int correct = count_correct(scores.data);
  redpoll_tensors_free(outputs);

  /* Inside, bad JSON is an exception, so this shows that unwinding works in this build of the library. */
  redpoll_registry* registry;
  redpoll_component* flip;
  check(redpoll_registry_create(&registry));
  const bool refuses = redpoll_registry_build(registry, "Transform.Flip", "{]", &flip) == REDPOLL_INVALID;
  redpoll_registry_free(registry);
  redpoll_trainer_free(trainer);

  printf("loss %.4f -> %.4f in %d steps; %d of %d new images right\n", first, last, STEPS, correct, BATCH);
  return !(last < first / 10 && correct == BATCH && refuses);
}
