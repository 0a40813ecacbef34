#include <algorithm>

#include "examples/program/data/data_files.h"
#include "examples/program/data/fields.h"
#include "examples/program/data/survey.h"
#include "examples/program/data/text.h"
#include "kernels/require.h"

namespace shardbag::program {
namespace {

// Each is a negative label and its positive one.
constexpr std::pair<std::string_view, std::string_view> kUsualPairs[] = {
    {"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"}, {"f", "t"}, {"n", "y"}};

/// One or two. Data that is sorted by label is read on until the second comes.
std::vector<std::string> labels_in(DataFiles& files, const InferenceLimits& limits) {
  std::vector<std::string> seen;
  Record record;
  for (int64_t r = 0;
       r < (seen.size() < 2 ? limits.counted : limits.profiled) && files.next(record); ++r) {
    const auto [label, column] = files.label_of(record);
    if (label.empty()) throw files.error(record, column + ": the label is missing");
    if (std::find(seen.begin(), seen.end(), label) != seen.end()) continue;
    if (seen.size() == 2)
      throw files.error(record, column + ": " + third_label(label, seen[0], seen[1]));
    seen.push_back(label);
  }
  return seen;
}

std::optional<Labels> usual_pair(const std::vector<std::string>& seen) {
  for (const auto& pair : kUsualPairs) {
    const auto is_of_pair = [&](const std::string& label) {
      return label == pair.first || label == pair.second;
    };
    if (std::all_of(seen.begin(), seen.end(), is_of_pair))
      return Labels{std::string(pair.second), std::string(pair.first)};
  }
  return std::nullopt;
}

}  // namespace

Labels find_labels(const std::vector<std::string>& paths, const Schema& schema,
                   const SchemaHints& hints, const InferenceLimits& limits) {
  if (hints.threshold) return {.threshold = hints.threshold};
  DataFiles files(paths, schema, Use::training);
  const std::vector<std::string> seen = labels_in(files, limits);
  const std::optional<Labels> usual = usual_pair(seen);
  const std::string where =
      fmt::format("{}, column {}", paths[0], shown(schema.columns[schema.label_column()].name));
  require(usual || seen.size() == 2, "{}: every label is {}", where, shown(seen[0]));

  Labels labels = usual ? *usual : Labels{seen[1], seen[0]};
  const std::string both = shown(labels.negative) + " and " + shown(labels.positive);
  if (hints.positive.empty()) {
    require(usual.has_value(), "{}: the labels are {}; name the positive one with --positive",
            where, both);
    return labels;
  }
  const std::string positive = canonical_label(hints.positive, DecimalMark::point);
  if (positive == labels.negative) std::swap(labels.positive, labels.negative);
  require(positive == labels.positive, "{}: the labels are {}, and neither is {}", where, both,
          shown(hints.positive));
  return labels;
}

}  // namespace shardbag::program
