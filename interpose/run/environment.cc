#include "interpose/run/environment.h"

#include <unistd.h>

#include "interpose/loader/symbols.h"
#include "interpose/run/run_folder.h"
#include "interpose/system/files.h"
#include "interpose/system/own_mappings.h"
#include "trace_format/launch.h"
#include "trace_format/seats.h"

// Where the kernel left argc, the arguments and the environment.
extern "C" char** initial_stack asm("__libc_stack_end");

namespace gputrace::interpose {
namespace {

constexpr std::string_view kPreload = "LD_PRELOAD";

struct Changes {
  std::array<Path, 7> entries;
  size_t count = 0;

  Path& Add(std::string_view name) { return entries[count++] << name << "="; }
};

constinit Changes changes;
// A leak checker looks here for what putenv was given, and not in a mapping.
std::array<const char*, 4096> usual_entries;
std::array<char, 4096> preload_without_own;

void MakePreloadAbsolute() {
  const std::string_view own = OwnLoadedName();
  const std::string_view list = Setting(kPreload);
  if (own.starts_with('/') || FolderOf(own).empty()) return;
  for (size_t at = list.find(own); at != std::string_view::npos; at = list.find(own, at + 1)) {
    if (at != 0 && list[at - 1] != ':' && list[at - 1] != ' ') continue;
    Path& entry = changes.Add(kPreload) << std::string_view(list.data(), at);
    const size_t folder = entry.size();
    const bool found = AppendWorkingDirectory(entry);
    // The loader splits the list at these, and has no way to quote them.
    const bool usable = entry.view().find_first_of(" :", folder) == std::string_view::npos;
    entry << "/" << std::string_view(list.data() + at, list.size() - at);
    if (!found || !usable || entry.overflowed()) --changes.count;
    return;
  }
}

char** InitialEnvironment() {
  return initial_stack + reinterpret_cast<uintptr_t>(*initial_stack) + 2;
}

// The kernel's pairs after the initial environment, with the pair of zeros that ends them.
std::span<char* const> AuxiliaryVector() {
  char** start = InitialEnvironment();
  while (*start != nullptr) ++start;
  while (*start == nullptr) ++start;  // Each unsetenv leaves one more.
  size_t size = 0;
  while (start[size] != nullptr) size += 2;
  return {start, size + 2};
}

}  // namespace

char** Environment() { return environ != nullptr ? environ : InitialEnvironment(); }

bool Assigns(const char* entry, std::string_view name) {
  return entry[0] == name[0] && strncmp(entry, name.data(), name.size()) == 0 &&
         entry[name.size()] == '=';
}

std::string_view Setting(std::string_view name) {
  for (char** entry = Environment(); *entry != nullptr; ++entry) {
    if (Assigns(*entry, name)) return *entry + name.size() + 1;
  }
  return {};
}

void CopyPreloadWithoutOwn(std::string_view entry, char* out) {
  std::string_view own = OwnLoadedName();
  own.remove_prefix(FolderOf(own).size());
  size_t size = kPreload.size() + 1;
  memcpy(out, entry.data(), size);
  for (entry.remove_prefix(size); !entry.empty();) {
    const size_t end = std::min(entry.find_first_of(" :"), entry.size());
    const size_t taken = std::min(end + 1, entry.size());
    if (!std::string_view(entry.data(), end).ends_with(own)) {
      memcpy(out + size, entry.data(), taken);
      size += taken;
    }
    entry.remove_prefix(taken);
  }
  out[size] = '\0';
}

void RemovePreload() {
  for (char** entry = Environment(); *entry != nullptr; ++entry) {
    if (!Assigns(*entry, kPreload) || strlen(*entry) >= preload_without_own.size()) continue;
    CopyPreloadWithoutOwn(*entry, preload_without_own.data());
    *entry = preload_without_own.data();
    return;
  }
}

void PublishEnvironment(bool traced) {
  if (Setting(format::kDirVariable) != RunsFolder()) {
    changes.Add(format::kDirVariable) << RunsFolder();
  }
  if (RunNameIsNew()) {
    format::FileName named;
    format::AppendNamed(named, RunName(), Setting);
    changes.Add(format::kRunVariable) << RunName();
    changes.Add(format::kNamedVariable) << named.view();
  }
  if (!NewSeat().empty()) changes.Add(format::kSeatVariable) << NewSeat();
  if (!SpoolKey().empty()) changes.Add(format::kSpooledVariable) << SpoolKey() << LogFolder();
  if (!traced && Setting(kWarnedVariable).empty()) changes.Add(kWarnedVariable) << "1";
  PublishPreload();
}

void PublishPreload() {
  MakePreloadAbsolute();
  if (changes.count == 0) return;

  // setenv would call malloc. libc copies an array that is not its own before it extends it.
  char** const old = Environment();
  size_t count = 0;
  while (old[count] != nullptr) ++count;
  const auto auxiliary = AuxiliaryVector();
  const size_t room = count + changes.count + 1 + auxiliary.size();
  const long memory = room <= usual_entries.size() ? reinterpret_cast<long>(usual_entries.data())
                                                   : MapOwnMemory(room * sizeof(char*));
  if (memory < 0) return;
  auto** const entries = reinterpret_cast<const char**>(memory);
  std::copy(old, old + count, entries);
  for (const Path& change : std::span(changes.entries.data(), changes.count)) {
    const std::string_view name(change.c_str(), change.view().find('='));
    size_t at = 0;
    while (entries[at] != nullptr && !Assigns(entries[at], name)) ++at;
    entries[at] = change.c_str();
  }
  // Programs look for it just past the end of main's third argument.
  while (entries[count] != nullptr) ++count;
  std::ranges::copy(auxiliary, entries + count + 1);
  environ = const_cast<char**>(entries);
}

}  // namespace gputrace::interpose
