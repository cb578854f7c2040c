#include "tools/diagnose/host/heap_holders.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "spdlog/fmt/fmt.h"
#include "tools/ledger/less.h"
#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

// Template arguments can run to kilobytes.
constexpr size_t kLongestName = 80;

std::string Name(const NativeCall& call) {
  if (call.function.empty()) return fmt::format("unnamed code at {:#x}", call.address);
  const bool cut = call.function.size() > kLongestName;
  return (call.beneath ? "unnamed code beneath " : "") +
         call.function.substr(0, cut ? call.function.find('<') : std::string::npos);
}

}  // namespace

std::vector<Holder> HeapHolders(const Blame& blame, const std::vector<HeapShare>& shares) {
  std::map<std::tuple<ProcessId, std::string, std::string, std::string>,
           std::pair<Holder, uint64_t>>
      merged;
  for (const auto& [process, source, bytes] : shares) {
    if (bytes == 0 || source->allocated == 0) continue;
    const Site site = blame.SiteOf({process, source->stack});
    NativeCall call = blame.NativeCallOf(source->stack);
    auto& [holder, heaviest] = merged[{process, SiteKey(site), call.library, call.function}];
    // The heaviest stack speaks for the rest.
    if (bytes > heaviest) {
      heaviest = bytes;
      holder.resource = resources::kHeap;
      holder.process = process;
      holder.owner = source->stack != 0 ? blame.OriginOf(source->stack).owner : "unknown";
      holder.what = kHeapBlock;
      holder.site = site;
      holder.stack = source->stack;
      if (!call.library.empty()) holder.native = std::move(call);
    }
    const double share = static_cast<double>(bytes) / static_cast<double>(source->allocated);
    holder.amount.count += std::max(std::llround(share * static_cast<double>(source->blocks)), 1LL);
    holder.amount.bytes += bytes;
  }
  std::vector<Holder> holders;
  holders.reserve(merged.size());
  for (auto& [key, entry] : merged) holders.push_back(std::move(entry.first));
  std::ranges::stable_sort(holders, std::greater(),
                           [](const Holder& holder) { return holder.amount.bytes; });
  return holders;
}

std::string NativeFunction(const NativeCall& call) {
  if (call.line == 0) return Name(call);
  return fmt::format("{} ({}:{})", Name(call), BaseName(call.file), call.line);
}

std::string NativeOwner(const Holder& holder) {
  constexpr size_t kColumnWidth = 28;
  const std::string_view function = holder.native->function;
  const std::string_view name = function.substr(0, function.find('<'));
  std::string owner = OwnerOf(holder.native->library);
  if (name.empty()) return owner;
  return fmt::format("{}: {}{}", owner, name.size() > kColumnWidth ? "..." : "",
                     name.substr(Less(name.size(), kColumnWidth)));
}

std::string NativePlace(const NativeCall& call) {
  return fmt::format("{} in {}", Name(call), BaseName(call.library));
}

}  // namespace gputrace
