// The other side of include/gputrace.h.
#include <algorithm>

#include "include/gputrace.h"
#include "interpose/hooks/hook.h"
#include "trace_format/secrets/names.h"

namespace gputrace::interpose {
namespace {

// It goes on counting in a forked child and in a later attach, so an old scope's end is no other's.
std::atomic<uint64_t> last_scope;

format::Name NameOf(Recording& recording, const char* name) {
  if (name == nullptr) return {};
  size_t size = strnlen(name, format::kMaxMarkSize);
  // Not within a character of UTF-8.
  while (size > format::kMaxMarkSize - 3 && (static_cast<uint8_t>(name[size]) & 0xc0) == 0x80)
    --size;
  if (!format::secrets::Has({name, size}, "://")) return {{name, size}};
  Path& masked = recording.scratch().path.Clear();
  format::secrets::AppendWithoutUrls(masked, {name, size});
  return {format::secrets::Before(masked.view(), format::kMaxMarkSize)};
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] uint64_t gputrace_annotate(int action, const char* name,
                                                                     uint64_t scope) {
  Recording recording;
  if (!recording) return 0;
  switch (action) {
    case GPUTRACE_MARK:
      return recording.Write(format::Mark{NameOf(recording, name)}) ? 1 : 0;
    case GPUTRACE_BEGIN:
    case GPUTRACE_BEGIN_SUSPENDING:
      scope = last_scope.fetch_add(1, std::memory_order_relaxed) + 1;
      return recording.Write(
                 format::ScopeBegin{NameOf(recording, name), scope, action != GPUTRACE_BEGIN})
                 ? scope
                 : 0;
    case GPUTRACE_END:
    case GPUTRACE_END_RAISED:
      return recording.Write(format::ScopeEnd{scope, action != GPUTRACE_END}) ? 1 : 0;
    default:
      return 0;
  }
}

HOOK(kNoResource, size_t, confstr, (int name, char* buffer, size_t size)) {
  if (name != GPUTRACE_CONFSTR_NAME || CurrentRole() != Role::kTraced)
    return real_confstr(name, buffer, size);
  std::array<char, 24> digits = {};
  size_t first = digits.size() - 1;
  for (auto rest = reinterpret_cast<uintptr_t>(&gputrace_annotate); rest != 0; rest /= 10)
    digits[--first] = static_cast<char>('0' + rest % 10);
  const size_t needed = digits.size() - first;
  if (buffer != nullptr && size != 0) {
    memcpy(buffer, &digits[first], std::min(size, needed));
    buffer[std::min(size, needed) - 1] = '\0';
  }
  return needed;
}

}  // namespace gputrace::interpose
