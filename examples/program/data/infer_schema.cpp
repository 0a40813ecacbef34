#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "examples/program/data/fields.h"
#include "examples/program/data/schema.h"
#include "kernels/require.h"

namespace shardbag::program {
namespace {

// Enough for a mean and a spread to within a few percent.
constexpr int64_t kRecordsToJudgeBy = 10000;

/// What the first records show of one column.
class Profile {
 public:
  void add(std::string_view field, char delimiter) {
    const std::optional<double> number = parse_number(field, delimiter);
    counts_up_ = counts_up_ && number && (records_ == 0 || *number == last_ + 1);
    last_ = number.value_or(0);
    ++records_;
    if (number) ++numbers_;
    if (!number && !is_missing(field)) ++words_;
    sum_ += compress(last_);
    sum_of_squares_ += compress(last_) * compress(last_);
  }

  /// Words among numbers are an error to report, and no reason to hash them all.
  [[nodiscard]] bool is_numeric() const { return numbers_ > words_; }
  [[nodiscard]] bool is_empty() const { return numbers_ + words_ == 0; }
  [[nodiscard]] bool is_row_number() const { return counts_up_ && records_ > 20; }

  void standardize(Column& column) const {
    const auto records = static_cast<double>(records_);
    column.mean = sum_ / records;
    const double variance = sum_of_squares_ / records - column.mean * column.mean;
    column.scale = variance > 1e-12 ? 1 / std::sqrt(variance) : 1;
  }

 private:
  int64_t records_ = 0;
  int64_t numbers_ = 0;
  int64_t words_ = 0;
  bool counts_up_ = true;
  double last_ = 0;
  double sum_ = 0;
  double sum_of_squares_ = 0;
};

/// `I7` is one of Criteo's counts, and `C7` one of its categories.
bool is_criteo_name(const std::string& name, char letter) {
  return name.size() > 1 && lower_case(name)[0] == letter &&
         name.find_first_not_of("0123456789", 1) == std::string::npos;
}

/// `user_id` and `userId` hold ids even if those are written in digits.
bool names_ids(const std::string& name) {
  const std::string lower = lower_case(name);
  return is_criteo_name(name, 'c') || lower.ends_with("_id") || lower.ends_with(" id") ||
         name.ends_with("Id") || name.ends_with("ID");
}

Role guess_role(const std::string& name, size_t position, const Profile& profile) {
  if (profile.is_row_number() || lower_case(name) == "id") return Role::ignored;
  if (profile.is_empty() && name == column_name("", position)) return Role::ignored;
  if (is_criteo_name(name, 'i')) return Role::number;
  return profile.is_numeric() && !names_ids(name) ? Role::number : Role::category;
}

class Header {
 public:
  /// Leaves the reader on the first sample.
  explicit Header(RecordReader& reader) : file_(reader.path()) {
    require(reader.next(), "{}: the file is empty", file_);
    if (auto names = criteo_names(reader)) {
      names_ = std::move(*names);
    } else {
      for (const std::string_view name : reader.fields()) {
        names_.push_back(column_name(name, names_.size()));
      }
      require(reader.next(), "{}: there are no samples below the header", file_);
    }
    for (size_t c = 0; c < names_.size(); ++c) {
      positions_.emplace(lower_case(names_[c]), c);
    }
  }

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  [[nodiscard]] size_t position_of(const std::string& name, std::string_view advice) const {
    const auto found = positions_.find(lower_case(name));
    require(found != positions_.end(), "{}: there is no column '{}'{}; the columns are: {:.500}",
            file_, name, advice, fmt::format("{}", fmt::join(names_, ", ")));
    return found->second;
  }

  void require_distinct() const {
    for (size_t c = 0; c < names_.size(); ++c) {
      require(position_of(names_[c], "") == c, "{}: two columns are named '{}'", file_, names_[c]);
    }
  }

 private:
  std::string file_;
  std::vector<std::string> names_;
  std::map<std::string, size_t> positions_;
};

void choose_labels(const std::string& file, std::set<std::string> seen, const std::string& given,
                   Schema& schema) {
  const std::string listed = fmt::format("'{}'", fmt::join(seen, "' and '"));
  if (given.empty()) {
    for (const char* word : {"1", "true", "yes"}) {
      if (seen.contains(word)) schema.positive = word;
    }
    if (seen == std::set<std::string>{"0"} || seen == std::set<std::string>{"-1"})
      schema.positive = "1";
    const bool counts_from_one = schema.positive == "1" && seen.contains("2");
    require(!schema.positive.empty() && !counts_from_one,
            "{}: the labels are {}; name the positive one with --positive", file, listed);
  } else {
    schema.positive = canonical_label(given, ',');
  }
  seen.erase(schema.positive);
  require(seen.size() < 2, "{}: the labels are {}, and neither is '{}'", file, listed, given);
  if (!seen.empty()) schema.negative = *seen.begin();
}

}  // namespace

Schema infer_schema(const std::string& file, const SchemaHints& hints) {
  RecordReader reader(file);
  const Header header(reader);
  const std::vector<std::string>& names = header.names();
  const size_t label = hints.label.empty()
                           ? header.position_of("label", " (name the label column with --label)")
                           : header.position_of(hints.label, "");
  header.require_distinct();

  std::vector<Profile> profiles(names.size());
  std::set<std::string> labels;
  int64_t records = 0;
  do {
    const std::vector<std::string_view>& fields = reader.fields();
    require(fields.size() == names.size(), "{}: there are {} fields, but the file has {} columns",
            reader.where(), fields.size(), names.size());
    for (size_t c = 0; c < fields.size(); ++c) profiles[c].add(fields[c], reader.delimiter());
    require(!is_missing(fields[label]), "{}: the label is missing", reader.where());
    const std::string value = canonical_label(fields[label], reader.delimiter());
    require(labels.size() < 2 || labels.contains(value),
            "{}: '{:.60}' is a third label, after '{}'", reader.where(), fields[label],
            fmt::join(labels, "' and '"));
    labels.insert(value);
  } while (++records < kRecordsToJudgeBy && reader.next());

  Schema schema;
  choose_labels(file, labels, hints.positive, schema);
  for (size_t c = 0; c < names.size(); ++c) {
    profiles[c].standardize(
        schema.columns.emplace_back(Column{names[c], guess_role(names[c], c, profiles[c])}));
  }
  schema.columns[label].role = Role::label;
  std::set<size_t> assigned{label};
  const auto assign = [&](const std::vector<std::string>& given, Role role) {
    for (const std::string& name : given) {
      const size_t c = header.position_of(name, "");
      require(assigned.insert(c).second, "column '{}' is given two roles", name);
      schema.columns[c].role = role;
    }
  };
  assign(hints.numbers, Role::number);
  assign(hints.categories, Role::category);
  assign(hints.ignored, Role::ignored);
  require(!schema.names_with(Role::category).empty(),
          "{}: no column is categorical; name some with --categorical", file);
  return schema;
}

}  // namespace shardbag::program
