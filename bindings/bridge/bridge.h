// What the Kotlin and the JavaScript libraries share, over the C interface: a device and a model that take
// and give only fields and bytes. A failure is the C interface's status, with its last error.
#pragma once

#include <functional>

#include "bridge/examples.h"

namespace redpoll::bridge {

/// Called after each step. False stops the training.
using StepListener = std::function<bool(int64_t epoch, int64_t step, double loss)>;

std::string_view view_of(const redpoll_bytes* bytes);

/// One run of a device, without blocking.
class Device {
 public:
  /// `host` may give storage and a log.
  redpoll_status open(const Fields& settings, const redpoll_host& host, StepListener on_step);

  /// The next action, and how things stand.
  redpoll_status next(Fields& action);
  std::string_view request_body() const;
  /// `reply` has `status` and each `header.NAME`, if they came; and after a failure `failure`, `message` and
  /// `unsent`.
  redpoll_status deliver(const Fields& reply, std::string_view body);
  /// Without inputs, the task is declined for want of data; with a `failure`, for that.
  redpoll_status work(const PackedExamples& examples, const char* failure);
  redpoll_status model(std::string& file);
  /// Any thread may call it.
  void stop() { redpoll_runner_stop(runner_.get()); }

 private:
  static redpoll_status give_examples(void* user, const char* type, redpoll_context* context,
                                      redpoll_dataset** out);

  StepListener on_step_;
  redpoll_host host_{};
  Owned<redpoll_runner> runner_{nullptr, redpoll_runner_free};
  const redpoll_action* action_ = nullptr;
  PackedExamples examples_;  // these two: during `work`
  const char* failure_ = nullptr;
};

class Model {
 public:
  /// From a file's content, or else the built-in `name` with its `seed`.
  redpoll_status open(std::string_view file, const Fields& settings);

  /// `name`, each `class.N`, and the JSON of its `description`.
  redpoll_status describe(Fields& fields) const;
  redpoll_status train(const PackedExamples& examples, const Fields& settings, StepListener on_step,
                       double& loss);
  redpoll_status predict(const PackedExamples& examples, Fields& fields, std::string& tensors) const {
    return bridge::predict(model_.get(), examples, fields, tensors);
  }
  redpoll_status save(std::string& file) const;

 private:
  Owned<redpoll_model> model_{nullptr, redpoll_model_free};
};

}  // namespace redpoll::bridge
