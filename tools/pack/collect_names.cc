#include "tools/pack/collect_names.h"

#include <set>

#include "tools/symbolize/library_version.h"
#include "tools/symbolize/ownership.h"
#include "tools/symbolize/stack_names.h"

namespace gputrace::pack {

SavedNames CollectNames(const Ledger& ledger, const SavedNames* known) {
  const StackTable& table = ledger.stacks;
  std::vector<std::set<uint64_t>> addresses(table.libraries.size());
  for (uint32_t id = 1; id < table.native_frames.size(); ++id) {
    addresses[table.native_frames[id].code].insert(table.native_frames[id].at);
  }

  SavedNames names;
  LibraryVersions versions(known);
  for (uint32_t id = 1; id < table.libraries.size(); ++id) {
    const Library& library = table.libraries[id];
    SavedLibrary& saved = names.libraries[{library.path, library.build_id}];
    saved.version = versions.Of(library);
    if (addresses[id].empty() || !library.path.starts_with('/')) continue;
    const auto symbols = OpenSymbols(known, library);
    if (!symbols.ok()) {
      saved.problem = std::string(symbols.status().message());
      continue;
    }
    for (const uint64_t address : addresses[id]) {
      saved.symbols[address] = (*symbols)->Lookup(address);
    }
  }

  // Of the user's source, only the lines that a report could quote are taken.
  SavedNames so_far = names;
  if (known != nullptr) {
    so_far.lines = known->lines;
    so_far.withheld = known->withheld;
  }
  StackNames stacks(table, &so_far);
  const auto take = [&](const Site& site) {
    if (site.users()) names.lines[{site.file, site.line}] = site.source;
    if (site.withheld != Withheld::kNo) names.withheld[site.file] = site.withheld;
  };
  for (StackId stack = 1; stack < table.stacks.size(); ++stack) take(stacks.OriginOf(stack).site);
  for (const Process& process : ledger.processes) {
    for (const Look& look : process.looks.all) {
      for (const auto& [keeper, contents] : look.keepers) {
        if (keeper.site && IsUsersPython(keeper.site->file))
          take(stacks.SiteAt({.file = keeper.site->file, .line = keeper.site->line}));
      }
    }
  }
  // And those that give modules their names.
  std::set<uint32_t> named;
  for (StackId stack = 1; stack < table.stacks.size() && !ledger.cards.empty(); ++stack) {
    if (named.insert(table.stacks[stack].python).second) stacks.ModuleOf(stack);
  }
  for (const auto& [file, line] : stacks.modules().sources())
    take(stacks.SiteAt({.file = file, .line = line}));
  return names;
}

}  // namespace gputrace::pack
