#include "examples/program/data/table_head.h"

#include <algorithm>
#include <map>

#include "examples/program/data/field_splitter.h"
#include "examples/program/data/record_reader.h"
#include "kernels/require.h"

namespace shardbag::program {
namespace {

constexpr size_t kHeadRows = 100;

struct Trial {
  TableHead head;
  size_t agreeing_rows = 0;
  std::string problem;  ///< That ended the head early.
};

Trial try_delimiter(const std::string& path, char delimiter) {
  Trial trial;
  TableHead& head = trial.head;
  head.delimiter = delimiter;
  RecordReader reader(path, delimiter);
  FieldSplitter splitter(delimiter);
  std::map<size_t, size_t> rows_of_width;
  try {
    for (size_t bytes = 0; head.rows.size() < kHeadRows && bytes < kMaxRecordBytes && reader.next();
         bytes += reader.text().size()) {
      const auto fields =
          at_line(path, reader.line(), [&] { return splitter.split(reader.text()); });
      head.rows.push_back({reader.line(), {fields.begin(), fields.end()}});
      ++rows_of_width[fields.size()];
    }
  } catch (const InputError& error) {
    trial.problem = error.what();
  }
  for (const auto& [width, rows] : rows_of_width) {
    if (width > 1 && rows >= trial.agreeing_rows) {
      head.width = width;
      trial.agreeing_rows = rows;
    }
  }
  return trial;
}

}  // namespace

TableHead read_head(const std::string& path) {
  // Of equally good ones the first wins: a comma is the likeliest to be part of a value.
  Trial best = try_delimiter(path, '\t');
  for (const char delimiter : {';', ','}) {
    Trial trial = try_delimiter(path, delimiter);
    if (trial.agreeing_rows > best.agreeing_rows || best.agreeing_rows == 0)
      best = std::move(trial);
  }
  // Bars also join the values of one field, but then not in every record.
  Trial bars = try_delimiter(path, '|');
  if (bars.agreeing_rows > best.agreeing_rows && bars.agreeing_rows == bars.head.rows.size())
    best = std::move(bars);

  // Later problems are reported when the samples are read, in their order.
  require(best.problem.empty() || best.head.rows.size() > 1, "{}", best.problem);
  require(!best.head.rows.empty(), "{}: the file is empty", path);
  return std::move(best.head);
}

}  // namespace shardbag::program
