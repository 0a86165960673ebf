#include "cli/models/convert.h"

#include <algorithm>

#include "cli/models/convert_archive.h"
#include "host/interop/convert/app_steps.h"
#include "cli/models/convert_pte.h"
#include "cli/models/convert_weights.h"
#include "cli/output/format.h"
#include "cli/shared.h"
#include "engine/model/losses.h"
#include "host/interop/model_io.h"

namespace redpoll {
namespace {

// Nothing for a file that stores the description itself.
std::optional<Arithmetic> arithmetic_in(const ConvertOptions& options) {
  const std::string extension = extension_of(options.out);
  if (extension == ".redpoll" || (extension == ".exir" && !options.inference)) return std::nullopt;
  if (extension == ".pte" && !options.inference) return Arithmetic::kScales;
  return extension == ".pte" || extension == ".bpte" ? Arithmetic::kAll : Arithmetic::kNone;
}

// What the model has and the file cannot hold.
std::vector<std::string> left_out(const Model& model, const ConvertOptions& options) {
  const std::string extension = extension_of(options.out);
  const bool trains = extension == ".pte" && !options.inference;
  std::vector<std::string> lost;
  if (extension == ".redpoll") return lost;
  if (extension != ".safetensors" && model.metadata.contains(kPrivacyStampKey))
    lost.emplace_back("the privacy stamp");
  const std::optional<Arithmetic> held = arithmetic_in(options);
  if (!held) return lost;
  if (extension == ".exir") {
    if (model.evaluation) lost.emplace_back("training mode");
    if (options.batch_size > 0 && !model.training.symbols.empty()) lost.emplace_back("other batch sizes");
  } else if (extension != ".pte" && extension != ".bpte") {
    lost.emplace_back("the programs");
    if (std::ranges::count(model.state, StateKind::kConstant, &StateTensor::kind) > 0)
      lost.emplace_back("their constants");
  } else {
    if (!model.training.symbols.empty()) lost.emplace_back("other input sizes");
    if (model.evaluation) lost.emplace_back(trains ? "evaluation mode" : "training mode");
  }
  if ((extension == ".exir" ? model.loss.has_value() : has_loss(model)) && !trains)
    lost.emplace_back("the loss");
  std::ranges::move(description_left_out(model.data, *held), std::back_inserter(lost));
  return lost;
}

}  // namespace

Result<Report> convert_command(const ConvertOptions& options) {
  RP_TRY(check_model_extension(options.out));
  if (std::optional<Report> repacked = RP_TRY(repack_program(options))) return std::move(*repacked);
  if (std::optional<Report> copied = RP_TRY(copy_archive(options))) return std::move(*copied);
  if (std::optional<Report> weights = RP_TRY(convert_weights(options))) return std::move(*weights);
  Model model = RP_TRY(load_model(options.in, 0));
  if (holds_weights_alone(options.out) && std::ranges::none_of(model.state, &StateTensor::in_state_dict))
    return invalid(options.in,
                   ": it has no named weights to write; those of an inference .pte are constants");
  if (!options.loss.empty()) RP_TRY(set_loss(model, options.loss));
  const std::vector<std::string> unread = RP_TRY(beside_the_method(options.in));
  PteOptions pte{.inference = options.inference};
  if (options.batch_size > 0) pte.batch_size = options.batch_size;
  const BesideTheModel rest = RP_TRY(beside_the_model(options.in));
  const bool is_archive = extension_of(options.out) == ".exir";
  if (is_archive) {
    exir::Archive archive =
        RP_TRY(exir::from_model(model, {pte.batch_size, pte.inference}).within(options.out));
    archive.extra_files.insert(rest.extra_files.begin(), rest.extra_files.end());
    RP_TRY(exir::save(archive, options.out));
  } else {
    RP_TRY(save_model(model, options.out, pte));
  }

  std::vector<std::string> lost = left_out(model, options);
  lost.insert(lost.end(), unread.begin(), unread.end());
  lost.insert(lost.end(), rest.lost.begin(), rest.lost.end());
  if (!is_archive && !rest.extra_files.empty()) lost.emplace_back("the extra files");
  std::string summary = text("Wrote ", introduce(model), " to ", printable(options.out), "\n");
  if (!lost.empty()) summary += text("The file does not hold: ", join(lost), "\n");
  const std::optional<Arithmetic> held = arithmetic_in(options);
  const std::vector<std::string> steps = held ? steps_left_to_app(model, *held) : std::vector<std::string>();
  Tree::Table json{{"out", options.out}, {"left_out", lost}};
  if (!steps.empty()) json.emplace_back("left_to_app", steps);
  return Report{std::move(json), summary + steps_text(steps)};
}

}  // namespace redpoll
