#include "interpose/process/following.h"

#include <algorithm>
#include <initializer_list>
#include <span>

#include "interpose/loader/symbols.h"
#include "interpose/log/role.h"
#include "interpose/process/sandbox.h"
#include "interpose/run/environment.h"
#include "interpose/system/kernel.h"
#include "trace_format/mailbox.h"

namespace gputrace::interpose {
namespace {

constexpr std::string_view kPreload = "LD_PRELOAD";
constexpr size_t kAdded = 3;
constexpr size_t kNamesAndSigns = 128;
// It goes on the stack of whatever thread makes the call.
constexpr size_t kMostRoom = 16 << 10;

std::span<char* const> Entries(char* const* given) {
  size_t count = 0;
  while (given != nullptr && given[count] != nullptr) ++count;
  return {given, count};
}

std::string_view ValueIn(std::span<char* const> entries, std::string_view name) {
  for (const char* entry : entries) {
    if (Assigns(entry, name)) return entry + name.size() + 1;
  }
  return {};
}

bool Names(std::string_view list, std::string_view library) {
  return list.find(library) != std::string_view::npos;
}

bool NamesOurs(std::string_view list) { return Names(list, "libgputrace.so"); }

size_t RoomToLeave(std::span<char* const> entries) {
  const std::string_view list = ValueIn(entries, kPreload);
  return list.empty() ? 0 : (entries.size() + 1) * sizeof(char*) + list.size() + kNamesAndSigns;
}

char* const* Leaving(std::span<char* const> entries, void* room, size_t size) {
  auto** const copy = static_cast<char**>(room);
  auto* text = reinterpret_cast<char*>(copy + entries.size() + 1);
  const char* const end = static_cast<char*>(room) + size;
  if (text >= end) return entries.data();  // Another thread has changed it meanwhile.
  *std::ranges::copy(entries, copy).out = nullptr;
  for (char*& entry : std::span(copy, entries.size())) {
    if (!Assigns(entry, kPreload) || text + strlen(entry) >= end) continue;
    CopyPreloadWithoutOwn(entry, text);
    entry = text;
    break;
  }
  return copy;
}

}  // namespace

size_t RoomToFollow(char* const* given) {
  if (Sandboxed()) {
    const size_t size = RoomToLeave(Entries(given));
    return size <= kMostRoom ? size : 0;
  }
  if (!attachable || CurrentRole() == Role::kUntraced) return 0;
  if (given != nullptr && !Readable(reinterpret_cast<uintptr_t>(given))) return 0;
  const auto entries = Entries(given);
  const std::string_view list = ValueIn(entries, kPreload);
  const std::string_view own = OwnLoadedName();
  if (NamesOurs(list)) {
    // The program is starting a trace of its own.
    if (ValueIn(entries, format::kStartVariable) != format::kDormant) return 0;
  } else if (!own.starts_with('/') || own.find_first_of(" :") != std::string_view::npos) {
    return 0;
  }
  const size_t size = (entries.size() + kAdded + 1) * sizeof(char*) + list.size() + own.size() +
                      attach_order.view().size() + kNamesAndSigns;
  return size <= kMostRoom ? size : 0;
}

char* const* Following(char* const* given, void* room, size_t size) {
  const auto entries = Entries(given);
  if (Sandboxed()) return Leaving(entries, room, size);
  auto** next = static_cast<char**>(room);
  auto* text = reinterpret_cast<char*>(next + entries.size() + kAdded + 1);
  const char* const end = static_cast<char*>(room) + size;
  if (text >= end) return given;  // Another thread has changed it meanwhile.
  for (char* entry : entries) {
    if (!Assigns(entry, kPreload) && !Assigns(entry, format::kStartVariable) &&
        !Assigns(entry, format::kAttachVariable)) {
      *next++ = entry;
    }
  }
  bool fits = true;
  const auto add = [&](std::initializer_list<std::string_view> parts) {
    *next++ = text;
    for (const std::string_view part : parts) {
      fits = fits && part.size() < static_cast<size_t>(end - text);
      if (fits) text = std::ranges::copy(part, text).out;
    }
    if (fits) *text++ = '\0';
  };
  const std::string_view list = ValueIn(entries, kPreload);
  if (NamesOurs(list)) {
    add({kPreload, "=", list});
  } else if (Names(list, "libasan.so")) {  // It refuses to start unless it is first.
    add({kPreload, "=", list, ":", OwnLoadedName()});
  } else {
    add({kPreload, "=", OwnLoadedName(), list.empty() ? "" : ":", list});
  }
  add({format::kStartVariable, "=", format::kDormant});
  add({format::kAttachVariable, "=", attach_order.view()});
  *next = nullptr;
  return fits ? static_cast<char**>(room) : given;
}

}  // namespace gputrace::interpose
