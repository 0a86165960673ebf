// A job's `[data]`: how files become examples. docs/data.md describes each key.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/options.h"
#include "engine/model/data_description.h"

namespace redpoll {

/// A column is given by its name in any letter case, or by its number from 1, or from -1 at the right. Among
/// arrays, the same keys name arrays.
struct DataOptions {
  std::vector<std::string> labels;    // empty: the column "label", "target", "class" or "y", or else the last
  std::vector<std::string> features;  // empty: all the others
  std::vector<std::string> exclude;
  std::optional<bool> header;  // absent: told from the first rows
  std::string device_column;
  std::vector<std::string> classes;
  Tree categories;  // a list of columns, or a table from each to its values
  Tree times;       // the same, with a range in place of the values
  std::string delimiter = "auto";
  std::string decimal = "auto";
  std::string date_order = "auto";
  std::string missing = "fill";
  Tree image_size;  // a side, or [height, width]
  Tree pixels;      // whether the first input's bytes are, or a list for several inputs
  bool standardize = false;
  Tree mean;  // a number, or a list with one for each channel or column of numbers
  Tree deviation;
  bool standardize_targets = false;
  Tree target_mean;  // a number, or a list with one for each label
  Tree target_deviation;
  /// For a job that release 0.1.0 began, which goes on reading its data as it did then.
  bool is_format_1 = false;
};

OptionList options_of(DataOptions& data);

constexpr std::string_view kFashionMnist = "fashion-mnist:";

/// Whether `source` names a well-known data set, and not a path.
inline bool is_named_data(const std::string& source) { return source.starts_with(kFashionMnist); }

/// An error continues a sentence that starts with the key.
Status check_categories(const Tree& value);
Status check_times(const Tree& value);
Status check_image_size(const Tree& value);
Status check_pixels(const Tree& value);
Status check_means(const Tree& value);
Status check_deviations(const Tree& value);

/// Of `mean` or `deviation`; none if it is not given.
std::vector<double> numbers_in(const Tree& value);

/// The columns of `categories` or `times`, each with its values if those are given.
std::vector<std::pair<std::string, std::vector<std::string>>> listed_columns(const Tree& listed);
DateOrder stated_date_order(const DataOptions& options);
/// For as many inputs as `pixels` speaks of.
std::vector<bool> stated_pixels(const DataOptions& options);
/// Height and width.
std::optional<std::pair<int64_t, int64_t>> given_image_size(const DataOptions& options);

}  // namespace redpoll
