// A file that is compiled is summed at once, through the program's own fd. One that is imported
// from its bytecode is never opened, so it gets a stamp then, and a sum when its code is first on a
// stack.
#include "interpose/stack/source_files.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "interpose/stack/python_frames.h"
#include "interpose/system/files.h"
#include "interpose/system/own_fds.h"
#include "trace_format/source_identity.h"

namespace gputrace::interpose {
namespace {

// Each such read takes a momentary thread, and a PyTorch that is run from its sources has a
// thousand files. Later ones have only their stamp.
constexpr int kMostLateReads = 128;
constexpr size_t kMostProbes = 16;
// Two versions of the file were loaded, and a stack does not tell which it is in.
constexpr uint64_t kMatchesNothing = 1;

struct SourceFile {
  std::atomic<uint64_t> path;
  std::atomic<uint64_t> stamp;
  std::atomic<uint64_t> sum;
  std::atomic<bool> read_late;
};

// Nothing is ever removed, and a forked child has its parent's code.
std::array<SourceFile, 2048> source_files;
std::atomic<int> late_reads;

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

SourceFile* FindSourceFile(std::string_view path, bool add) {
  const uint64_t hash = format::Checksum(path.data(), path.size());
  for (size_t probe = 0; probe < kMostProbes; ++probe) {
    SourceFile& file = source_files[((hash >> 32) + probe) % source_files.size()];
    uint64_t found = file.path.load();
    if (found == 0 && !add) break;
    if ((found == 0 && file.path.compare_exchange_strong(found, hash)) || found == hash)
      return &file;
  }
  return nullptr;
}

uint64_t StampOfFd(long fd) {
  struct stat status = {};
  const bool usable = Sys(SYS_fstat, fd, &status) == 0 && S_ISREG(status.st_mode) &&
                      static_cast<size_t>(status.st_size) <= format::kMaxSourceSize;
  return usable ? format::StampOf(status) : 0;
}

uint64_t StampOfPath(const Path& path) {
  struct stat status = {};
  const bool usable = Sys(SYS_newfstatat, AT_FDCWD, path.c_str(), &status, 0) == 0 &&
                      S_ISREG(status.st_mode) &&
                      static_cast<size_t>(status.st_size) <= format::kMaxSourceSize;
  return usable ? format::StampOf(status) : 0;
}

// 0 unless the file still has that stamp afterwards. The fd's offset stays as it is.
uint64_t SumOf(long fd, uint64_t stamp, Path& buffer) {
  format::ContentSum sum;
  long size = 0;
  for (size_t offset = 0; offset <= format::kMaxSourceSize; offset += buffer.size()) {
    const auto read = [&](char* at, size_t room) {
      return size = Sys(SYS_pread64, fd, at, room, offset);
    };
    if (!buffer.Clear().Fill(read)) break;
    sum.Add(buffer.view());
  }
  return size == 0 && StampOfFd(fd) == stamp ? sum.value : 0;
}

// Tracebacks and `inspect` open sources too, whatever has become of them.
bool OpenedToRun(Scratch& scratch) {
  if (PythonFinalizing()) return false;
  std::array<PythonFrame, 1> innermost;
  if (WalkPython(innermost) == 0) return true;
  const std::string_view opener = DescribeCode(innermost[0].code, scratch.bytes).file;
  return opener.starts_with("<frozen importlib") || Contains(opener, "runpy");
}

// a/__pycache__/b.cpython-312.pyc is made from a/b.py.
bool AppendSourceOfBytecode(Path& out, std::string_view path) {
  constexpr std::string_view kCache = "__pycache__/";
  std::string_view folder = FolderOf(path);
  if (!folder.ends_with(kCache)) return false;
  path.remove_prefix(folder.size());
  folder.remove_suffix(kCache.size());
  out << folder << std::string_view(path.data(), path.find('.')) << ".py";
  return true;
}

}  // namespace

void NoticeSourceFile(Recording& recording, int fd, std::string_view path) {
  const bool bytecode = path.ends_with(".pyc");
  if (!bytecode && !path.ends_with(".py")) return;
  Scratch& scratch = recording.scratch();
  if (Contains(path, "-packages/") || Contains(path, "/lib/python3") || !OpenedToRun(scratch))
    return;
  if (bytecode && !AppendSourceOfBytecode(scratch.path.Clear(), path)) return;
  const uint64_t stamp = bytecode ? StampOfPath(scratch.path) : StampOfFd(fd);
  SourceFile* file =
      stamp == 0 ? nullptr : FindSourceFile(bytecode ? scratch.path.view() : path, true);
  if (file == nullptr) return;
  const uint64_t earlier = file->stamp.load();
  if (earlier == stamp && (bytecode || file->sum.load() != 0)) return;
  const uint64_t sum = bytecode ? 0 : SumOf(fd, stamp, scratch.other_path);
  const bool same = earlier == 0 || earlier == stamp || (sum != 0 && sum == file->sum.load());
  file->sum.store(same ? sum : 0);
  file->stamp.store(same ? stamp : kMatchesNothing);
}

SourceIdentity IdentityOfSource(std::string_view file) {
  SourceFile* known = FindSourceFile(file, false);
  if (known == nullptr) return {};
  const uint64_t stamp = known->stamp.load();
  if (known->sum.load() == 0 && !known->read_late.exchange(true) &&
      late_reads.fetch_add(1) < kMostLateReads) {
    // Not the lane's scratch, which holds the names of the records that are being written.
    static constinit Path buffer;  // Only one such thread runs at a time.
    auto read = [&] {
      if (StampOfPath(buffer.Clear() << file) != stamp) return;
      const File source(buffer.c_str(), O_RDONLY | O_NONBLOCK);
      if (source.ok()) known->sum.store(SumOf(source.fd(), stamp, buffer));
    };
    WithOwnFds(read);
  }
  return {stamp, known->sum.load()};
}

}  // namespace gputrace::interpose
