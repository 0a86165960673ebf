// What several commands have in common.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "engine/runtime/trainer.h"
#include "host/job/job.h"

namespace redpoll {

/// Refuses a key that starts with none of `read`, since the command would ignore it.
Status check_key_is_read(const Job& job, const std::string& key,
                         std::initializer_list<std::string_view> read);

/// A job from `--set` and `--label` alone, with each key so checked.
Result<Job> job_from_overrides(const std::vector<std::string>& overrides, const std::string& label,
                               std::initializer_list<std::string_view> read);

/// From an argument such as "200MB". An error continues a sentence that starts with the flag.
Result<int64_t> size_in_bytes(const std::string& given);

/// What a step does to meet its memory ceiling, such as "recomputes, cuts the batch into 2".
std::string means_of(const StepProfile& step);

/// In lower case and with its dot, such as ".pte"; empty if there is none.
std::string extension_of(const std::string& path);

int64_t parameter_count(const Model& model, bool trainable_only = false);

/// "lenet (44,426 parameters)"
std::string introduce(const Model& model);

}  // namespace redpoll
