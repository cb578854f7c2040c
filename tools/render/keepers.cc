#include "tools/render/keepers.h"

#include "absl/strings/str_join.h"
#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/keepers/text.h"
#include "tools/render/text_parts.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

using inspect::Contents;

struct KeptFigure {
  uint64_t Contents::* field;
  const char* json;
  const char* text;
  bool in_bytes;
};

constexpr std::array<KeptFigure, 10> kKeptFigures = {{
    {&Contents::gpu_tensors, "gpu_tensor_bytes", "GPU tensors", true},
    {&Contents::cpu_tensors, "cpu_tensor_bytes", "CPU tensors", true},
    {&Contents::pinned_tensors, "pinned_tensor_bytes", "pinned tensors", true},
    {&Contents::shared_tensors, "shared_tensor_bytes", "shared tensors", true},
    {&Contents::arrays, "array_bytes", "arrays", true},
    {&Contents::objects, "object_bytes", "objects", true},
    {&Contents::mapped, "mapped_bytes", "mappings", true},
    {&Contents::fds, "fds", "fd", false},
    {&Contents::threads, "threads", "thread", false},
    {&Contents::processes, "processes", "process", false},
}};

constexpr uint64_t kTriflingShare = 20;
constexpr size_t kSourcesShown = 3;

}  // namespace

std::string Title(const KeeperTable& table) {
  return table.time ? fmt::format("{}, {} in", table.who, Duration(*table.time)) : table.who;
}

std::string Label(const inspect::Keeper& keeper) {
  return keeper.how == inspect::How::kNative ? "(native code)" : keeper.path;
}

std::string WhatItIs(const inspect::Keeper& keeper) {
  if (keeper.how == inspect::How::kNative) return "no Python object accounts for it";
  if (keeper.how == inspect::How::kGarbage) {
    return fmt::format("garbage in {}: {}", Count(keeper.length.value_or(0), "cycle"),
                       absl::StrJoin(keeper.cycle, " -> "));
  }
  return Describe(keeper);
}

std::string WhatItKeeps(const Contents& contents) {
  std::vector<std::string> parts;
  for (const KeptFigure& figure : kKeptFigures) {
    const uint64_t amount = contents.*figure.field;
    if (amount == 0 || (figure.in_bytes && amount < contents.bytes() / kTriflingShare)) continue;
    parts.push_back(figure.in_bytes ? Bytes(amount) + " of " + figure.text
                                    : Count(amount, figure.text));
  }
  return absl::StrJoin(parts, ", ");
}

std::string WhatItMade(const KeeperRow::Source& source) {
  const ResourceId resource = source.resource;
  if (!resource->in_bytes())
    return Count(source.weight, resource->noun.empty() ? resource->name : resource->noun) + " from";
  return (source.resource == resources::kHeap ? "about " : "") + Bytes(source.weight) + " from";
}

void WriteKeepers(const KeeperTable& table, Page& page) {
  page.Break();
  page.Paragraph("", Title(table));
  for (const std::string& gap : table.gaps) page.Paragraph("Gap: ", gap, Ink::kBold);
  for (const KeeperRow& row : table.rows) {
    page.Break();
    page.Paragraph(Label(row.keeper) + "  ", WhatItIs(row.keeper), Ink::kBold);
    if (const std::string kept = WhatItKeeps(row.contents); !kept.empty())
      page.Paragraph("  keeps    ", kept, Ink::kDim);
    if (row.site) page.Paragraph("  grows at ", SiteCell(*row.site), Ink::kDim);
    for (size_t i = 0; i < std::min(row.sources.size(), kSourcesShown); ++i) {
      page.Paragraph(i == 0 ? "  has      " : "           ",
                     WhatItMade(row.sources[i]) + " " + Where(row.sources[i].site), Ink::kDim);
    }
  }
}

Json Of(const KeeperRow& row) {
  const inspect::Keeper& keeper = row.keeper;
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json json = {{"path", keeper.path},
               {"type", keeper.type},
               {"element_type", or_null(keeper.element_type)},
               {"length", OrNull(keeper.length)},
               {"bound", OrNull(keeper.bound)},
               {"how", NameOf(keeper.how)},
               {"owner", or_null(keeper.owner)},
               {"site", row.site ? Of(*row.site) : Json()},
               {"cycle", keeper.cycle},
               {"bytes", row.contents.bytes()}};
  for (const KeptFigure& figure : kKeptFigures) json[figure.json] = row.contents.*figure.field;
  return json;
}

}  // namespace gputrace
