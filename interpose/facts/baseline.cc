#include "interpose/facts/baseline.h"

#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "interpose/facts/segments.h"
#include "interpose/loader/modules.h"
#include "trace_format/control.h"
#include "trace_format/mailbox.h"

namespace gputrace::interpose {
namespace {

constexpr std::string_view kDeleted = " (deleted)";
constexpr std::string_view kSystemV = "/SYSV";

constinit Call baseline("attach");

// Takes a number and the character after it.
uint64_t Take(std::string_view& text, unsigned base) {
  uint64_t value = 0;
  while (!text.empty()) {
    const char c = text.front();
    text.remove_prefix(1);
    const bool digit = c >= '0' && c <= '9';
    if (!digit && (c < 'a' || c > 'f')) break;
    value = value * base + (digit ? c - '0' : c - 'a' + 10);
  }
  return value;
}

std::string_view WithoutMark(std::string_view name) {
  if (name.ends_with(kDeleted)) name.remove_suffix(kDeleted.size());
  return name;
}

bool IsOurs(std::string_view name) {
  if (name.starts_with(kSystemV)) {
    name.remove_prefix(kSystemV.size());
    return (Take(name, 16) & ~uint64_t{0xffff}) == format::kMailboxKeys;
  }
  return name.ends_with(format::kTraceSuffix) || name.ends_with(format::kControlSuffix);
}

// START-END rwxs OFFSET MAJOR:MINOR INODE NAME
void RecordLine(Recording& recording, std::string_view line) {
  const uint64_t start = Take(line, 16);
  const uint64_t size = Take(line, 16) - start;
  if (line.size() < 5) return;
  const bool shared = line[3] == 's';
  uint64_t traits = (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) |
                    (line[2] == 'x' ? PROT_EXEC : 0) | (shared ? format::kMappingShared : 0);
  line.remove_prefix(5);
  const uint64_t offset = Take(line, 16);
  const uint64_t major = Take(line, 16);
  const uint64_t device = makedev(major, Take(line, 16));
  const uint64_t inode = Take(line, 10);
  while (line.starts_with(' ')) line.remove_prefix(1);
  std::string_view name = WithoutMark(line);
  if (!name.starts_with('/') || IsOurs(name) || FindKnownModule(start) != nullptr) return;

  FileFacts file;
  if (name.starts_with(kShmFolder)) {
    Path& path = recording.scratch().other_path.Clear() << name;
    file = FileFacts::OfPath(AT_FDCWD, path.c_str());
    if (file.status.st_ino != inode) {
      // With its name gone, only the part that is mapped tells of its size.
      file = FileFacts::OfPath(AT_FDCWD, kShmFolder.data());
      file.on_shm = file.on_shm && file.status.st_dev == device;
      file.status = {.st_dev = device, .st_ino = inode, .st_mode = S_IFREG};
      file.status.st_size = static_cast<off_t>(offset + size);
      file.status.st_blocks = static_cast<blkcnt_t>((offset + size) / kBlockSize);
    }
    RecordSegmentBeforeAttach(recording, file, name);
  } else if (name == "/dev/zero") {
    traits |= format::kMappingAnonymous;
    name = {};
  }
  recording.Write(format::InheritMapping{start, size, traits, name, file.segment_device(),
                                         file.segment_inode()});
}

}  // namespace

void RecordMappingsBeforeAttach(Recording& recording) {
  const File maps("/proc/self/maps", O_RDONLY);
  Path& line = recording.scratch().path.Clear();
  const std::span<char> buffer = recording.scratch().bytes;
  for (auto text = maps.Read(buffer); !text.empty(); text = maps.Read(buffer)) {
    for (size_t end = 0; (end = text.find('\n')) != std::string_view::npos;) {
      RecordLine(recording, (line << std::string_view(text.data(), end)).view());
      line.Clear();
      text.remove_prefix(end + 1);
    }
    line << text;
  }
}

void RecordSegmentBeforeAttach(Recording& recording, const FileFacts& file, std::string_view name) {
  if (!file.is_segment()) return;
  RecordSegment(recording, baseline, format::ShmAction::kSeen, file, WithoutMark(name));
}

}  // namespace gputrace::interpose
