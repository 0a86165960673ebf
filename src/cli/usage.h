// What each command takes, and its help. Each of these adds one command to `redpoll`.
#pragma once

#include "cli/arguments.h"

namespace redpoll {

constexpr int kMaxBatchSize = 1'000'000;

void declare_simulate(Command& redpoll);
void declare_sweep(Command& redpoll);
void declare_serve(Command& redpoll);
void declare_job(Command& redpoll);
void declare_sign(Command& redpoll);
void declare_state(Command& redpoll);
void declare_device(Command& redpoll);
void declare_unmasker(Command& redpoll);
void declare_privacy(Command& redpoll);
void declare_audit(Command& redpoll);
void declare_report(Command& redpoll);
void declare_check(Command& redpoll);
void declare_train(Command& redpoll);
void declare_predict(Command& redpoll);
void declare_inspect(Command& redpoll);
void declare_convert(Command& redpoll);
void declare_bundle(Command& redpoll);
void declare_verify(Command& redpoll);
void declare_bench(Command& redpoll);

}  // namespace redpoll
