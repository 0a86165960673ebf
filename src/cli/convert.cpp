#include "cli/convert.h"

#include <cctype>

#include "archives/model_io.h"
#include "cli/format.h"
#include "cli/shared.h"
#include "program/losses.h"

namespace redpoll {
namespace {

// What the model has and the file cannot hold.
std::vector<std::string> left_out(const Model& model, const ConvertOptions& options) {
  std::string extension = options.out.substr(options.out.rfind('.'));
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  std::vector<std::string> lost;
  if (extension == ".redpoll") return lost;
  if (extension != ".pte") {
    lost.emplace_back("the programs");
  } else {
    if (!model.training.symbols.empty()) lost.emplace_back("other input sizes");
    if (model.evaluation) lost.emplace_back(options.inference ? "training mode" : "evaluation mode");
  }
  if (has_loss(model) && (options.inference || extension != ".pte")) lost.emplace_back("the loss");
  if (!model.data.classes.empty()) lost.emplace_back("the names of the classes");
  if (!model.data.mean.empty()) lost.emplace_back("the normalisation of the data");
  return lost;
}

}  // namespace

Result<Report> convert_command(const ConvertOptions& options) {
  RP_TRY(check_model_extension(options.out));
  Model model = RP_TRY(load_model(options.in, 0));
  if (!options.loss.empty()) RP_TRY(set_loss(model, options.loss));
  PteOptions pte{.inference = options.inference};
  if (options.batch_size > 0) pte.batch_size = options.batch_size;
  RP_TRY(save_model(model, options.out, pte));

  const std::vector<std::string> lost = left_out(model, options);
  std::string summary = text("Wrote ", introduce(model), " to ", printable(options.out), "\n");
  if (!lost.empty()) summary += text("The file does not hold: ", join(lost), "\n");
  return Report{Tree::Table{{"out", options.out}, {"left_out", Tree::List(lost.begin(), lost.end())}},
                summary};
}

}  // namespace redpoll
