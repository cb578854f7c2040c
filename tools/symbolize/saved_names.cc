#include "tools/symbolize/saved_names.h"

namespace gputrace {
namespace {

class SavedSymbols final : public ElfSymbols {
 public:
  SavedSymbols(const SavedLibrary& saved, Library library)
      : saved_(saved), library_(std::move(library)) {}

  std::vector<NativeSymbol> Lookup(uint64_t address) override {
    const auto found = saved_.symbols.find(address);
    if (found != saved_.symbols.end()) return found->second;
    // It comes from a folder that is read together with the pack.
    if (!file_) file_ = ElfSymbols::Open(library_.path, library_.build_id);
    return file_->ok() ? (**file_)->Lookup(address) : std::vector<NativeSymbol>(1);
  }

 private:
  const SavedLibrary& saved_;
  Library library_;
  std::optional<absl::StatusOr<std::unique_ptr<ElfSymbols>>> file_;
};

const SavedLibrary* Find(const SavedNames* saved, const Library& library) {
  if (saved == nullptr) return nullptr;
  const auto found = saved->libraries.find({library.path, library.build_id});
  return found != saved->libraries.end() ? &found->second : nullptr;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ElfSymbols>> OpenSymbols(const SavedNames* saved,
                                                        const Library& library) {
  const SavedLibrary* found = Find(saved, library);
  if (found != nullptr && !found->symbols.empty()) {
    return std::make_unique<SavedSymbols>(*found, library);
  }
  auto file = ElfSymbols::Open(library.path, library.build_id);
  if (file.ok() || found == nullptr || found->problem.empty()) return file;
  return absl::NotFoundError(found->problem);
}

std::optional<std::string> SavedVersion(const SavedNames* saved, const Library& library) {
  const SavedLibrary* found = Find(saved, library);
  return found != nullptr ? std::optional(found->version) : std::nullopt;
}

}  // namespace gputrace
