#include "tools/ledger/looks.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "tools/ledger/numbers.h"

namespace gputrace {
namespace {

// Each is taken when something has doubled, so the earlier ones tell of next to nothing.
constexpr size_t kLooksKept = 6;
// A look writes far fewer, so more are damage.
constexpr size_t kMostInLook = 1000;

std::string AsList(const std::vector<std::string>& items) {
  std::string list;
  for (const std::string& item : items) list += item.substr(0, item.find('\n')) + '\n';
  return list;
}

std::vector<std::string> ItemsOf(std::string_view list) {
  return absl::StrSplit(std::string(list), '\n', absl::SkipEmpty());
}

std::optional<inspect::SourceLine> LineAt(std::string_view file, uint64_t line,
                                          std::string_view function) {
  if (file.empty()) return std::nullopt;
  return {{std::string(file), static_cast<uint32_t>(line), std::string(function)}};
}

}  // namespace

void Look::Write(uint64_t pid, Time now, const std::function<void(const format::Look&)>& begin,
                 const std::function<void(const format::Keeper&)>& keeper,
                 const std::function<void(const format::LineHeld&)>& line) const {
  begin({pid, static_cast<uint64_t>(now - time), occasion, AsList(gaps)});
  for (const auto& [of, contents] : keepers) {
    const inspect::SourceLine frame = of.frame.value_or(inspect::SourceLine());
    const inspect::SourceLine site = of.site.value_or(inspect::SourceLine());
    std::string amounts;
    for (const auto amount : kContents) AppendNumber(amounts, contents.*amount);
    keeper({pid,
            static_cast<uint64_t>(of.how),
            of.path,
            of.type,
            of.element_type,
            of.length ? *of.length + 1 : 0,
            of.bound ? *of.bound + 1 : 0,
            of.owner,
            of.users,
            of.has_grad_fn,
            AsList(of.types_on_path),
            AsList(of.types_kept),
            AsList(of.cycle),
            frame.file,
            frame.line,
            frame.function,
            site.file,
            site.line,
            site.function,
            {amounts}});
  }
  for (const auto& [key, weight, shares] : lines) {
    std::string coded;
    for (const LineHeld::Share& share : shares) {
      AppendNumber(coded, share.keeper);
      AppendNumber(coded, share.weight);
      for (const Time then : {share.oldest, share.newest})
        AppendNumber(coded, std::max<Time>(time - then, 0));
    }
    line({pid, key.resource->name, key.file, key.line, key.library, weight, {coded}});
  }
}

void Looks::Add(const format::Look& record, Time now) {
  if (all.size() == kLooksKept) all.erase(all.begin());
  all.push_back({Ago(now, record.age), record.occasion, ItemsOf(record.gaps)});
  written = now;
}

void Looks::Add(const format::Keeper& record, Time now) {
  if (now != written || all.back().keepers.size() == kMostInLook) return;
  auto& [keeper, contents] = all.back().keepers.emplace_back();
  keeper.how =
      static_cast<inspect::How>(std::min(record.how, static_cast<uint64_t>(inspect::How::kNative)));
  keeper.path = record.path;
  keeper.type = record.type;
  keeper.element_type = record.element_type;
  keeper.length = OneLess(record.length);
  keeper.bound = OneLess(record.bound);
  keeper.owner = record.owner;
  keeper.users = record.users != 0;
  keeper.has_grad_fn = record.has_grad_fn != 0;
  keeper.types_on_path = ItemsOf(record.types_on_path);
  keeper.types_kept = ItemsOf(record.types_kept);
  keeper.cycle = ItemsOf(record.cycle);
  keeper.frame = LineAt(record.frame_file, record.frame_line, record.frame_function);
  keeper.site = LineAt(record.site_file, record.site_line, record.site_function);
  std::string_view amounts = record.contents.bytes;
  for (const auto amount : kContents) contents.*amount = TakeNumber(amounts);
}

void Looks::Add(const format::LineHeld& record, Time now) {
  if (now != written || all.back().lines.size() == kMostInLook) return;
  Look& look = all.back();
  LineHeld& line = look.lines.emplace_back();
  line.key = {ResourceId(record.resource), std::string(record.file),
              static_cast<uint32_t>(record.line), std::string(record.library)};
  line.weight = record.weight;
  for (std::string_view rest = record.shares.bytes; !rest.empty();) {
    const LineHeld::Share share = {TakeNumber(rest), TakeNumber(rest),
                                   Ago(look.time, TakeNumber(rest)),
                                   Ago(look.time, TakeNumber(rest))};
    if (share.keeper < look.keepers.size()) line.shares.push_back(share);
  }
}

}  // namespace gputrace
