#include "interpose/run/run_folder.h"

#include "interpose/run/environment.h"
#include "interpose/run/monitor_link.h"
#include "interpose/run/trouble.h"
#include "interpose/system/files.h"
#include "trace_format/launch.h"
#include "trace_format/planted_link.h"
#include "trace_format/seats.h"
#include "trace_format/spool.h"

namespace gputrace::interpose {
namespace {

constinit Path folder;
constinit Path parent;
constinit format::FileName name;
bool name_is_new;
bool made_runs_folder;

constinit format::Seating<SystemCalls> seating;
constinit format::SpoolFinder<SystemCalls> spool;
bool spooled;

long MakeFolder(const Path& path) { return Sys(SYS_mkdirat, AT_FDCWD, path.c_str(), S_IRWXU); }

long MakeWithParents() {
  long result = MakeFolder(folder);
  if (result != -ENOENT) return result;
  for (size_t end = 1; end < folder.size(); ++end) {
    if (folder.view()[end] != '/') continue;
    result = MakeFolder(parent.Clear() << std::string_view(folder.c_str(), end));
  }
  made_runs_folder = result == 0;
  return result != 0 && result != -EEXIST ? result : MakeFolder(folder);
}

long MakeRunFolder() {
  const auto call = [](auto... arguments) { return Sys(arguments...); };
  if (format::HasPlantedLink(folder.view(), parent, call)) return -ELOOP;
  const long result = MakeWithParents();
  if (result != -EEXIST) return result;
  // In a shared folder someone else may have put a link, or a folder of theirs, under this name.
  struct stat found = {};
  Sys(SYS_newfstatat, AT_FDCWD, folder.c_str(), &found, AT_SYMLINK_NOFOLLOW);
  if (!S_ISDIR(found.st_mode)) return -ENOTDIR;
  const bool private_to_someone = (found.st_mode & S_IWOTH) == 0;
  return private_to_someone || found.st_uid == Sys(SYS_geteuid) ? 0 : -EACCES;
}

}  // namespace

long PrepareRunFolder(const format::FileHeader& header) {
  const std::string_view runs = Setting(format::kDirVariable);
  AppendAbsolute(folder, AT_FDCWD, runs.empty() ? format::kDefaultDir : runs);
  name_is_new = format::ChooseRunName(name, header, Setting);
  folder << "/" << name.view();
  if (folder.overflowed()) return -ENAMETOOLONG;
  spooled = spool.Inherit(folder.view(), header);
  if (spooled) return 0;
  if (const long result = MakeRunFolder(); result != 0) return result;
  format::KeepOutOfGit<SystemCalls>(RunsFolder(), !runs.empty(), made_runs_folder, parent);
  seating.Take(folder, header, name_is_new);

  spooled = spool.Find(folder.view(), header, CanStartMonitor);
  if (spool.refused())
    Complain({"no spool: ", Setting(format::kSpoolVariable), format::kUnfitSpool});
  return 0;
}

// A spool stays where it is, and the run's own folder may be on a server that hangs.
void FollowRun() {
  if (!spooled) seating.Follow(folder);
}

void FollowRun(Path& file) {
  if (spooled) return;
  FollowRun();
  const size_t old_size = FolderOf(file.view()).size();
  if (old_size == folder.size() + 1) return;
  parent.Clear() << std::string_view(file.c_str() + old_size, file.size() - old_size);
  file.Clear() << folder.view() << "/" << parent.view();
}

std::string_view NewSeat() { return seating.setting(); }

std::string_view SpoolKey() { return spooled ? spool.key() : ""; }

bool RunNameIsNew() { return name_is_new; }
std::string_view LogFolder() { return spooled ? spool.folder() : folder.view(); }

bool ReplaceLostSpool() {
  if (!spooled) return false;
  spooled = spool.IsAnnounced(folder.view());
  return !spooled || spool.Remake();
}

std::string_view RunFolder() { return folder.view(); }
std::string_view RunName() { return name.view(); }

void UseRunFolder(std::string_view absolute) { folder.Clear() << absolute; }

std::string_view RunsFolder() {
  const size_t size = FolderOf(folder.view()).size();
  return {folder.c_str(), size - std::min<size_t>(size, 1)};
}

}  // namespace gputrace::interpose
