#include "kernels/require.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/checkpoint/transfer.h"
#include "runtime/row_runs.h"

namespace shardbag {
namespace {

void validate(const SaveOptions& options) {
  constexpr size_t kLongestName = 100;
  require(options.keep >= 1, "at least one checkpoint must be kept, not {}", options.keep);
  for (const auto& [name, bytes] : options.attachments) {
    require(
        is_plain_name(name) && name.size() <= kLongestName,
        "an attachment is named '{}', but a name has up to {} letters, digits, dots, dashes and "
        "underscores, and no dot first",
        name, kLongestName);
  }
}

Manifest describe(const Context& context) {
  Manifest manifest{{.updates = context.stats.updates,
                     .seed = context.options.seed,
                     .plan = context.model.plan()}};
  if (!context.options.read_only) manifest.checkpoint.optimizer = context.options.optimizer.kind;
  for (const Model::Table& table : context.model.tables())
    manifest.checkpoint.tables.push_back(table.spec);
  return manifest;
}

/// A value is not finite if all bits of its exponent are set.
template <class Bits>
bool has_full_exponent(std::span<const std::byte> bytes, Bits exponent) {
  const std::span values(reinterpret_cast<const Bits*>(bytes.data()), bytes.size() / sizeof(Bits));
  int found = 0;
  for (const Bits value : values) found |= (value & exponent) == exponent ? 1 : 0;
  return found != 0;
}

template <DType kType>
bool has_bad_scale(std::span<const std::byte> rows, int dim) {
  for (size_t at = code_bytes(kType, dim); at < rows.size(); at += row_bytes(kType, dim)) {
    const auto [scale, bias] = RowScale::read<kType>(reinterpret_cast<const uint8_t*>(&rows[at]));
    if (!std::isfinite(scale) || !std::isfinite(bias)) return true;
  }
  return false;
}

void require_finite(const Tensor& tensor, const RowShape& shape, std::span<const std::byte> bytes) {
  if ((shape.type == DType::int8 && has_bad_scale<DType::int8>(bytes, shape.dim)) ||
      (shape.type == DType::int4 && has_bad_scale<DType::int4>(bytes, shape.dim)) ||
      (tensor.type == "F32" && has_full_exponent<uint32_t>(bytes, 0x7F800000)) ||
      (tensor.type == "F16" && has_full_exponent<uint16_t>(bytes, 0x7C00)) ||
      (tensor.type == "BF16" && has_full_exponent<uint16_t>(bytes, 0x7F80)))
    throw Error(fmt::format("'{}' is not finite, so nothing was saved", tensor.name));
}

FileRecord write_rank_file(const Manifest& manifest, int rank, TableStore& tables,
                           const fs::path& path, bool only_if_finite, const Heartbeat& went_on) {
  // The format allows no padding, so wide types go first to keep every tensor aligned.
  std::vector<std::pair<int, size_t>> sources;
  std::vector<Tensor> tensors;
  for (const int64_t width : {4, 2, 1}) {
    for (int table = 0; table < std::ssize(manifest.checkpoint.tables); ++table) {
      for (size_t piece = 0; piece < kPieces; ++piece) {
        const Tensor tensor = manifest.tensor_of(table, piece, rank);
        if (tensor.bytes == 0 || element_bytes(tensor.type) != width) continue;
        sources.emplace_back(table, piece);
        tensors.push_back(tensor);
      }
    }
  }
  const std::string header = safetensors_header(tensors);
  CheckedWriter writer(
      path, tensors.empty() ? std::ssize(header) : tensors.back().offset + tensors.back().bytes);
  writer.append(std::as_bytes(std::span(header)));

  for (size_t t = 0; t < tensors.size(); ++t) {
    const int table = sources[t].first;
    const size_t piece = sources[t].second;
    tables.cache().flush(table, went_on);
    const RowShape shape = manifest.shape_of(table);
    const std::vector<int64_t>& boundaries = manifest.checkpoint.plan.tables[table].boundaries;
    for_each_run(shape, kPieces, boundaries[rank], boundaries[rank + 1] - boundaries[rank],
                 [&](const StoredRows& room) {
                   StoredRows rows{room.first, room.count};
                   rows.pieces[piece] = room.pieces[piece];
                   tables.read(table, rows);
                   const std::span bytes(rows.pieces[piece],
                                         rows.count * shape.piece_bytes()[piece]);
                   if (only_if_finite) require_finite(tensors[t], shape, bytes);
                   writer.append(bytes);
                   went_on();
                 });
  }
  return writer.finish();
}

FileRecord write_attachment(const fs::path& draft, const std::string& name,
                            const std::string& bytes, const Heartbeat& went_on) {
  CheckedWriter writer(draft / (std::string(kAttachmentPrefix) + name), std::ssize(bytes));
  for (int64_t at = 0; at < std::ssize(bytes); at += kBytesPerRun) {
    writer.append(
        std::as_bytes(std::span(&bytes[at], lesser(kBytesPerRun, std::ssize(bytes) - at))));
    went_on();
  }
  return writer.finish();
}

}  // namespace

fs::path save_checkpoint(const Context& context, TableStore& tables, const RouteChoices& routes,
                         const fs::path& folder, const SaveOptions& options) {
  Group& group = context.group;
  std::optional<Draft> draft;  // On rank 0.
  std::string name;
  group.together([&] { validate(options); });
  group.together([&] {
    if (group.rank() == 0) name = draft.emplace(folder).path().filename();
  });
  group.broadcast(name, 0);

  Manifest manifest;
  std::string entry;
  group.together_at_length([&](const Heartbeat& went_on) {
    require(fs::is_directory(folder / name),
            "rank {} does not see {}; all ranks must save to one folder that they share",
            group.rank(), (folder / name).string());
    manifest = describe(context);
    const fs::path path = folder / name / rank_file_name(group.rank());
    entry = rank_to_json(
        {write_rank_file(manifest, group.rank(), tables, path, options.only_if_finite, went_on),
         routes});
  });
  const std::vector<std::string> entries = group.gather(entry, 0);

  group.together_at_length([&](const Heartbeat& went_on) {
    if (!draft) return;
    for (const std::string& text : entries)
      manifest.ranks.push_back(rank_from(JsonInput::parse(text, "a rank"), routes.routes.size()));
    for (const auto& [attachment, bytes] : options.attachments)
      manifest.attachments.push_back(write_attachment(draft->path(), attachment, bytes, went_on));
    draft->commit(manifest);
    draft->prune(options.keep, went_on);
  });
  return (folder / name).replace_extension();
}

}  // namespace shardbag
