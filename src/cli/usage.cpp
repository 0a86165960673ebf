// The commands whose options stand in a header. The others declare themselves in their own files.
#include "cli/usage.h"

namespace redpoll {

void declare_simulate(Command& redpoll) {
  Command command = redpoll.command("simulate", "Run a job on a simulated fleet",
                                    "simulate job.toml --out runs/first --set local.learning_rate=0.05");
  SimulateOptions& options = command.runs(simulate_command);
  command.required("JOB", options.job, "The job file");
  command.required("--out DIR", options.out, "The folder for the model, the metrics and the report");
  command.number("--threads N", options.threads, 1, 1024,
                 "Devices to train at once; by default, one for each processor");
  command.overrides(options.overrides, "federation.rounds=20");
  command.flag("--overwrite", options.overwrite, "Replace the run that is in the folder");
  command.flag("--resume", options.resume, "Go on from the checkpoint in the folder");
}

void declare_check(Command& redpoll) {
  Command command = redpoll.command("check", "Check a job, and say what a task costs a device",
                                    "check job.toml --set trainable='head.*'");
  CheckOptions& options = command.runs(check_command);
  command.required("JOB", options.job, "The job file");
  command.overrides(options.overrides, "local.batch_size=32");
}

void declare_train(Command& redpoll) {
  Command command = redpoll.command("train", "Train a model on this machine alone",
                                    "train builtin:lenet --data fashion-mnist:train --out lenet.redpoll");
  TrainOptions& options = command.runs(train_command);
  command.model("MODEL", options.model);
  command.required("--data DATA", options.data,
                   "A table, arrays, a folder of images, or fashion-mnist:train");
  command.label(options.label);
  command.optional("--out FILE", options.out,
                   "Save the model, as .redpoll, .pte, .exir, .safetensors or .ptd");
  command.overrides(options.overrides, "local.epochs=3");
}

}  // namespace redpoll
