#include "tools/symbolize/source_lines.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tools/system/file.h"
#include "trace_format/secrets/source.h"
#include "trace_format/source_identity.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

int64_t NanosecondsOf(const timespec& time) {
  constexpr int64_t kMostSeconds = 9'000'000'000;
  return std::clamp<int64_t>(time.tv_sec, 0, kMostSeconds) * 1'000'000'000 + time.tv_nsec;
}

// Whether `path` has led to the same bytes since `time`, as far as the file system tells. Writing,
// renaming or linking sets a `ctime`, which no tool can put back.
bool Untouched(const fs::path& path, int64_t time, int links_left = 40) {
  fs::path reached;
  bool entries_changed = true;  // Of the folder above.
  for (const fs::path& part : path) {
    struct stat status = {};
    if (lstat((reached /= part).c_str(), &status) != 0) return false;
    const int64_t changed = NanosecondsOf(status.st_ctim);
    if (S_ISDIR(status.st_mode)) {
      // A folder's times move together whenever something in it comes or goes, but only `ctime`
      // when it is itself renamed. An overlay's copying up does that too, but leaves the folder
      // above.
      const bool renamed = changed > time && changed != NanosecondsOf(status.st_mtim);
      if (renamed && entries_changed && reached.has_relative_path()) return false;
    } else if (changed > time) {
      return false;
    }
    if (S_ISLNK(status.st_mode)) {
      std::error_code error;
      const fs::path target = reached.parent_path() / fs::read_symlink(reached, error);
      if (error || links_left == 0 || !Untouched(target, time, links_left - 1)) return false;
      stat(reached.c_str(), &status);
    }
    entries_changed = NanosecondsOf(status.st_mtim) > time;
  }
  return true;
}

// A source that was edited and not built again does not have the binary's lines.
bool NewerThanBinary(const struct stat& source, const std::string& module) {
  struct stat binary = {};
  return stat(module.c_str(), &binary) == 0 &&
         NanosecondsOf(source.st_mtim) > NanosecondsOf(binary.st_mtim);
}

std::string MaskedLine(std::string_view line, const std::string& file) {
  std::string text;
  format::secrets::Appender out{text};
  format::secrets::SourceMask(out, format::secrets::LanguageOf(file)).AppendLine(line);
  absl::StripAsciiWhitespace(&text);
  return text;
}

}  // namespace

// All of it at once, since a line can lie inside a literal. Compilers end a line at a lone CR too.
std::vector<std::string> MaskedLines(const std::string& text, const std::string& file) {
  std::string masked;
  format::secrets::Appender out{masked};
  format::secrets::SourceMask(out, format::secrets::LanguageOf(file))
      .Append(absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}}));
  return absl::StrSplit(masked, '\n');
}

SourceLines::Source SourceLines::Read(const Frame& frame) const {
  struct stat status = {};
  if (stat(frame.file.c_str(), &status) != 0)
    return {errno == ENOENT || errno == ENOTDIR ? Withheld::kGone : Withheld::kUnreadable};
  // Merely opening a device can act on it.
  if (!S_ISREG(status.st_mode) || static_cast<size_t>(status.st_size) > format::kMaxSourceSize)
    return {Withheld::kUnreadable};
  const File file(frame.file);
  const std::string text = file.Read(0, status.st_size);
  if (!file.ok() || fstat(file.fd(), &status) != 0) return {Withheld::kUnreadable};

  const auto found = evidence_.files.find(frame.file);
  const bool python = frame.kind == Frame::Kind::kPython;
  const SourceEvidence::Loads loads =
      python && found != evidence_.files.end() ? found->second : SourceEvidence::Loads{{0, 0}};
  const uint64_t own_sum = format::ContentSum().Add(text).value;
  Withheld withheld = Withheld::kNo;
  for (const auto& [stamp, sum] : loads) {
    if (sum != 0 && sum != own_sum) return {Withheld::kChanged};
    // Another process may have summed the same version.
    const bool same = loads.contains({stamp, own_sum}) ||
                      (stamp != 0 ? stamp == format::StampOf(status)
                                  : Untouched(frame.file, evidence_.loaded_after));
    if (!same) withheld = Withheld::kUncertain;
  }
  if (!python && NewerThanBinary(status, frame.module)) withheld = Withheld::kUncertain;
  if (withheld != Withheld::kNo) return {withheld};

  return {Withheld::kNo, MaskedLines(text, frame.file)};
}

Quote SourceLines::Of(const Frame& frame) {
  if (const auto cell = evidence_.cells.find(frame.file); cell != evidence_.cells.end()) {
    const auto line = cell->second.lines.find(frame.line);
    return {line != cell->second.lines.end() ? MaskedLine(line->second, frame.file) : ""};
  }
  if (frame.line == 0 || frame.file.empty() || frame.file.starts_with('<')) return {};
  if (saved_ != nullptr) {
    if (const auto line = saved_->lines.find({frame.file, frame.line});
        line != saved_->lines.end()) {
      if (!line->second.empty()) return {MaskedLine(line->second, frame.file)};
      const auto reason = saved_->withheld.find(frame.file);
      return {"", reason != saved_->withheld.end() ? reason->second : Withheld::kUncertain};
    }
  }
  const auto [entry, added] = sources_.try_emplace({frame.file, frame.module});
  if (added) entry->second = Read(frame);
  const Source& source = entry->second;
  if (frame.line > source.lines.size()) return {"", source.withheld};
  // As a line of a pack is, so that both read the same.
  return {MaskedLine(source.lines[frame.line - 1], frame.file)};
}

}  // namespace gputrace
