// The commands whose options stand in a header. The others declare themselves in their own files.
#include "cli/usage.h"

#include "cli/models/bundle.h"
#include "cli/models/convert.h"

namespace redpoll {

constexpr int kMaxBatchSize = 1'000'000;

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

void declare_inspect(Command& redpoll) {
  Command command =
      redpoll.command("inspect", "Describe a model, weights or data", "inspect builtin:lenet --graph");
  InspectOptions& options = command.runs(inspect_command);
  command.required("FILE", options.file, "A model, a file of weights, or anything that --data takes");
  command.flag("--graph", options.graph, "Print a model's programs too");
  command.label(options.label);
  command.overrides(options.overrides, "data.header=false");
}

void declare_convert(Command& redpoll) {
  Command command = redpoll.command("convert", "Write a model in another format",
                                    "convert builtin:lenet lenet.pte --batch-size 4");
  ConvertOptions& options = command.runs(convert_command);
  command.model("IN", options.in);
  command.required("OUT", options.out, "A .redpoll, .pte, .bpte, .exir, .safetensors or .ptd file");
  command.number("--batch-size N", options.batch_size, 1, kMaxBatchSize,
                 "The one that a .pte takes, by default as at export; or an .exir, by default any");
  command.flag("--inference", options.inference, "Write a .pte or .exir that only predicts");
  command.optional("--loss NAME", options.loss, "A loss such as cross_entropy, for a model that has none");
}

void declare_bundle(Command& redpoll) {
  Command command = redpoll.command("bundle", "Write an ExecuTorch program with test cases",
                                    "bundle builtin:lenet --data fashion-mnist:test");
  BundleOptions& options = command.runs(bundle_command);
  command.model("MODEL", options.model);
  command.optional("--data DATA", options.data, "Take the inputs from this data; by default they are drawn");
  command.label(options.label);
  command.optional("--out FILE.bpte", options.out, "By default NAME_bundled.bpte");
  command.optional("--dir DIR", options.dir, "The folder to write into; by default the current one");
  command.number("--cases N", options.cases, 1, 10'000,
                 "For each method; by default 2, or up to 10 batches of --data");
  command.number("--batch-size N", options.batch_size, 1, kMaxBatchSize,
                 "Of each case; by default as at export");
  command.flag("--train", options.train, "Bundle the training program, with its gradients");
  command.overrides(options.overrides, "data.header=false");
}

void declare_verify(Command& redpoll) {
  Command command = redpoll.command("verify", "Run a bundle's test cases", "verify lenet_bundled.bpte");
  VerifyOptions& options = command.runs(verify_command);
  command.required("FILE", options.file, "A .bpte file");
  command.number("--rtol R", options.tolerance.rtol, 0.0, 1e30, "The relative tolerance; by default 1e-3");
  command.number("--atol A", options.tolerance.atol, 0.0, 1e30, "The absolute tolerance; by default 1e-5");
}

void declare_bench(Command& redpoll) {
  Command command = redpoll.command("bench", "Time a training step, kernel by kernel",
                                    "bench builtin:lenet --batch-size 64");
  BenchOptions& options = command.runs(bench_command);
  command.model("MODEL", options.model);
  command.number("--batch-size N", options.batch_size, 1, kMaxBatchSize,
                 "By default 10, or the one that the model was exported for");
  command.number("--seconds S", options.seconds, 0.0, 3600.0, "How long to measure for; by default 1");
  command.number("--threads N", options.threads, 1, 1024, "The most that a step may use; by default 1");
  command.flag("--plan", options.plan, "Print the compiled step too");
  command.overrides(options.overrides, "local.optimizer=adam");
}

}  // namespace redpoll
