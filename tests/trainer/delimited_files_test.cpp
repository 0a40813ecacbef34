#include "examples/program/data/delimited_files.h"

#include <fmt/format.h>
#include <zlib.h>

#include "tests/support/temp_folder.h"
#include "tests/support/workbench.h"

namespace shardbag::test {
namespace {

using namespace program;
using Names = std::vector<std::string>;

constexpr const char* kClean = "label,price,city,user_id\n1,2.5,Oslo,5\n0,,Lima,7\n0,-40,,5\n";

class Files : public testing::Test {
 protected:
  /// Reads `text` under the schema of `training`.
  Samples read(const std::string& text, const std::string& training,
               BatchSlice slice = {100, 0, 100}) {
    const Schema schema = infer_schema(folder.write("train.csv", training), hints);
    Samples samples;
    DelimitedFiles({folder.write("data.csv", text)}, schema, 1000003).read(slice, samples);
    return samples;
  }

  void expect_like_clean(const Samples& got) {
    const Samples want = read(kClean, kClean);
    EXPECT_EQ(got.labels, want.labels);
    EXPECT_EQ(got.numbers, want.numbers);
    EXPECT_EQ(got.ids, want.ids);
  }

  std::string error_for(const std::string& text, const std::string& training = kClean) {
    return error_of([&] { read(text, training); });
  }

  TempFolder folder;
  SchemaHints hints;
};

TEST_F(Files, RolesAreInferredAndCanBeSet) {
  const std::string file =
      folder.write("a.csv", "Id,Label,price,city,user_id,C1\n8,1,2.5,Oslo,5,1\n3,0,3,Lima,7,2\n");
  Schema schema = infer_schema(file, {});
  EXPECT_EQ(schema.names_with(Role::number), Names{"price"});
  EXPECT_EQ(schema.names_with(Role::category), (Names{"city", "user_id", "C1"}));
  schema = infer_schema(file, {.numbers = {"c1"}, .categories = {"price"}, .ignored = {"city"}});
  EXPECT_EQ(schema.names_with(Role::number), Names{"C1"});
  EXPECT_EQ(schema.names_with(Role::ignored), (Names{"Id", "city"}));
}

TEST_F(Files, NumbersAreStandardizedAndEqualIdsMeet) {
  const Samples samples = read(kClean, kClean);
  EXPECT_EQ(samples.labels, (Floats{1, 0, 0}));
  const Vector numbers(samples.numbers.begin(), samples.numbers.end());
  EXPECT_NEAR(dot(numbers, {1, 1, 1}), 0, 1e-6);
  EXPECT_NEAR(dot(numbers, numbers), 3, 1e-5);
  EXPECT_EQ(samples.ids[1][0], samples.ids[1][2]);
  EXPECT_NE(samples.ids[1][0], samples.ids[1][1]);
}

TEST_F(Files, AsPeopleSaveThem) {
  for (const char* text :
       {"\xEF\xBB\xBFlabel,price,city,user_id\r\n1,2.5,Oslo,5\r\n0,,Lima,7\r\n0,-40,,5",
        "label,price,city,user_id\r1,2.5,Oslo,5\r0,,Lima,7\r0,-40,,5\r",
        "\nLABEL, Price, City, User_ID\n\n1.0, +2.5, Oslo, 5.0\n0, N/A, Lima, 7\n,,,\n0, -4e1, "
        "NULL, 5\n\n",
        "label;price;city;user_id\n1;2,5;Oslo;5\n0;;Lima;7\n0;-40;;5\n",
        "label,price,city,user_id,\n1,2.5,Oslo,5,\n0,,Lima,7,\n0,\u221240,,5,\n",
        "label\tprice\tcity\tuser_id\n1\t2.5\tOslo\t5\n0\t\tLima\t7\n0\t-40\t\t5\n",
        "\"label\",\"price\",\"city\",\"user_id\"\n\"1\",\"2.5\",\"Oslo\",\"5\"\n0,\"\", \"Lima\" "
        ",7\n0,-40,\"\",\"5\"\n"}) {
    SCOPED_TRACE(text);
    expect_like_clean(read(text, text));
  }
}

TEST_F(Files, OtherFilesMatchByNameOrElseByPosition) {
  expect_like_clean(
      read("user_id,note,label,city,price\n5,\"a,\n\"\"b\"\"\",1,Oslo,2.5\n7,6\" "
           "nail,0,Lima,\n5,,0,,-40\n",
           kClean));
  expect_like_clean(read("1,2.5,Oslo,5,x\n0,,Lima,7,x\n0,-40,,5,x\n", kClean));
  expect_like_clean(read("y,a,b,c\n1,2.5,Oslo,5\n0,,Lima,7\n0,-40,,5\n", kClean));
}

TEST_F(Files, Gzip) {
  gzFile file = gzopen(folder.path("packed").c_str(), "wb");
  gzputs(file, kClean);
  gzclose(file);
  const std::string packed = folder.read("packed");
  expect_like_clean(read(packed, packed));
  EXPECT_TRUE(
      mentions(error_for(packed.substr(0, packed.size() - 12)), {"data.csv", "end of file"}));
}

TEST_F(Files, CriteoNeedsNoHeader) {
  const std::string fields = std::string(13, '\t') + "12e45678" + std::string(25, '\t') + "\n";
  const std::string labelled = "1\t3" + fields + "0\t" + fields;
  const Samples samples = read(labelled, labelled);
  EXPECT_EQ(samples.labels, (Floats{1, 0}));
  EXPECT_EQ(samples.numbers.size(), 2 * 13);
  EXPECT_EQ(samples.ids.size(), 26);
  EXPECT_TRUE(mentions(error_for(fields, labelled), {"no column 'Label'"}));
}

TEST_F(Files, ARankConvertsOnlyItsSlice) {
  const Samples samples =
      read("label,price,city,user_id\n1,1,a,1\n0,bad,b,2\n1,1,c,3\n", kClean, {4, 2, 4});
  EXPECT_EQ(samples.global_count, 3);
  EXPECT_EQ(samples.labels, Floats{1});
}

TEST_F(Files, RecordsCrossBlocksAndFiles) {
  std::string text = "label,price,city,user_id\n";
  for (int i = 0; i < 30000; ++i)
    text += fmt::format("{},1,\"{}\n\"\"\",3\n", i % 2, std::string(i % 131, 'x'));
  const std::string file = folder.write("long.csv", text);
  DelimitedFiles source({file, file}, infer_schema(file, {}), 1 << 30);
  Samples samples;
  source.read({100000, 0, 100000}, samples);
  ASSERT_EQ(samples.count(), 60000);
  for (int i = 0; i < 60000; ++i)
    ASSERT_EQ(samples.ids[0][i], samples.ids[0][i % 30000 % 131]) << i;
  EXPECT_DOUBLE_EQ(source.fraction_read(), 1);
}

TEST_F(Files, LabelsMayBeWords) {
  const std::string text = "bought,city\nno,a\nYes,b\n";
  EXPECT_TRUE(mentions(error_for(text, text), {"--label", "bought, city"}));
  hints.label = "Bought";
  EXPECT_EQ(read(text, text).labels, (Floats{0, 1}));
  hints.positive = "NO";
  EXPECT_EQ(read(text, text).labels, (Floats{1, 0}));
  hints.positive = "maybe";
  EXPECT_TRUE(mentions(error_for(text, text), {"'maybe'"}));
}

TEST_F(Files, ErrorsNameFileAndLine) {
  const std::string start = "label,price,city,user_id\n1,1,\"two\nlines\",1\n\n";
  EXPECT_TRUE(
      mentions(error_for(start + "0,cheap,b,2\n"), {"data.csv, line 5", "'price'", "'cheap'"}));
  EXPECT_TRUE(mentions(error_for(start + "0,inf,b,2\n"), {"line 5", "'inf'"}));
  EXPECT_TRUE(mentions(error_for(start + "2,1,b,2\n"), {"line 5", "label is '2'"}));
  EXPECT_TRUE(mentions(error_for(start + "0,1,b\n"), {"line 5", "3 fields"}));
  EXPECT_TRUE(mentions(error_for(start + "0,1,\"b,2\n1,1,c,3\n"), {"line 5", "not closed"}));
  EXPECT_TRUE(mentions(error_for(start + "0,1,\"b\"c,2\n"), {"line 5", "closing quote"}));
  EXPECT_TRUE(mentions(error_for(start + std::string(RecordReader::kMaxRecordBytes * 9 / 8, 'x')),
                       {"line 5", "16.0 MiB"}));
  EXPECT_TRUE(mentions(error_for("label,price,city\n1,1,a\n"), {"no column 'user_id'"}));
  EXPECT_TRUE(
      mentions(error_for("label;price;city;user_id\n1;1.306;a;1\n"), {"line 2", "'1.306'"}));
  EXPECT_TRUE(mentions(error_for(""), {"data.csv", "empty"}));
  EXPECT_TRUE(mentions(error_for("label,price,city,user_id\n"), {"no samples"}));
  EXPECT_TRUE(mentions(error_for(kClean, "label,c\n0,a\n1,a\n2,a\n"),
                       {"train.csv, line 4", "third label"}));
  EXPECT_TRUE(mentions(error_for(kClean, "label,a,A\n0,x,y\n"), {"two columns"}));
}

}  // namespace
}  // namespace shardbag::test
