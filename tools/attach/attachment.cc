#include "tools/attach/attachment.h"

#include <sys/stat.h>

#include <cstring>
#include <deque>

#include "tools/attach/container.h"
#include "tools/attach/inject.h"
#include "tools/attach/target.h"
#include "tools/read/setting.h"
#include "tools/system/proc.h"
#include "tools/system/system_calls.h"
#include "trace_format/folders.h"
#include "trace_format/names.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

constexpr int kNamesTried = 1000;
// A process that is just starting has mapped the library, and not yet run it.
constexpr int kLooksForMailbox = 100;
constexpr useconds_t kBetweenLooks = 10'000;

fs::path AsSeenBy(pid_t pid, const fs::path& path) {
  return fmt::format("/proc/{}/root{}", pid, path.native());
}

bool HasLibrary(pid_t pid) {
  return std::ranges::any_of(MappingsOf(pid), [](const MappedRange& range) {
    return range.file_name().starts_with("libgputrace.so");
  });
}

absl::Status Disobeyed(pid_t pid, const fs::path& run, int error) {
  if (error == EAGAIN) {
    return Refusal(pid, "it could not start a thread, which arming needs for a moment",
                   "raise its limit on processes (`ulimit -u`, or the cgroup's pids.max)");
  }
  if (error == EBUSY)
    return Refusal(pid, "a thread of it is still in a call of the last attach", "try again");
  return Refusal(pid, fmt::format("it cannot write in {}: {}", run.string(), std::strerror(error)),
                 "name another folder with -o");
}

}  // namespace

std::optional<fs::path> RunRecordedBy(pid_t pid) {
  if (RemoteMailbox::Of(pid)) return std::nullopt;
  for (const MappedRange& range : MappingsOf(pid)) {
    if (range.path.ends_with(format::kTraceSuffix) && range.access == "rw-s" && HasLibrary(pid))
      return fs::path(range.path).parent_path();
  }
  return std::nullopt;
}

Attachment::~Attachment() {
  End();
  if (made_.empty() || HasRecords()) return;
  std::error_code error;
  if (made_.back() == run_)
    ForEachEntry(run_, [&](const fs::path& file) { fs::remove(file, error); });
  while (!made_.empty() && fs::remove(made_.back(), error)) made_.pop_back();
}

// Each attach is a run of its own, since the run holds the lease.
absl::Status Attachment::MakeRun(pid_t pid, const fs::path& runs) {
  format::FileName name;
  format::AppendComponent(name, Setting(format::kRunVariable));
  if (name.size() == 0) format::AppendRunName(name, OwnHeader(format::Writer::kMonitor));
  std::error_code error;
  const fs::path parent = fs::absolute(runs, error).lexically_normal();
  const AsOwnerOf owner(pid);
  const auto make = [&](const fs::path& folder) {
    const bool made = mkdir(folder.c_str(), S_IRWXU) == 0;
    if (made) made_.push_back(folder);
    return made;
  };
  fs::path partial;
  for (const fs::path& part : parent) make(partial /= part);
  format::LongPath scratch;
  const bool made_runs = !made_.empty();
  if (format::KeepOutOfGit<SystemCalls>(parent.native(), runs != format::kDefaultDir, made_runs,
                                        scratch) &&
      made_runs) {
    made_.push_back(parent / ".gitignore");
  }
  run_ = parent / name.view();
  for (int number = 2; !make(run_); ++number) {
    if (errno == ENOENT) errno = EACCES;  // Its parent could not be made.
    if (errno != EEXIST || number > kNamesTried) return Disobeyed(pid, parent, errno);
    run_ = parent / fmt::format("{}-{}", name.view(), number);
  }
  if (run_.native().size() >= std::tuple_size_v<decltype(format::Mailbox::folder)>)
    return Disobeyed(pid, parent, ENAMETOOLONG);
  auto monitor = Monitor::Start(run_, true);
  if (!monitor.ok())
    return Refusal(pid, std::string(monitor.status().message()), "name another folder with -o");
  monitor_ = *std::move(monitor);
  lease_.emplace(monitor_->control().lease);
  return absl::OkStatus();
}

absl::Status Attachment::CheckReach(pid_t pid) const {
  std::error_code error;
  const fs::path& folder = monitor_->folder();
  if (fs::equivalent(folder, AsSeenBy(pid, folder), error)) return absl::OkStatus();
  return Refusal(pid, fmt::format("it cannot see the folder {}", folder.parent_path().string()),
                 fmt::format("name one with {} that has the same path for both of you",
                             folder == run_ ? "-o" : "GPUTRACE_SPOOL"));
}

absl::StatusOr<RemoteMailbox> Attachment::MailboxOf(pid_t pid) const {
  if (!HasLibrary(pid)) {
    if (absl::Status fit = CheckInjectable(pid); !fit.ok()) return fit;
    const File root(AsSeenBy(pid, "/"), O_PATH | O_DIRECTORY);
    if (const AsOwnerOf owner(pid);
        !File(openat(root.fd(), library_.c_str() + 1, O_RDONLY | O_CLOEXEC | O_NONBLOCK)).ok()) {
      return Refusal(
          pid, fmt::format("it cannot see the library, {}: {}", library_, std::strerror(errno)),
          "mount or copy it there, or run a gputrace that is installed where it can");
    }
    if (absl::Status loaded = Inject(pid, library_, cancelled_); !loaded.ok()) return loaded;
  }
  for (int look = 0; look < kLooksForMailbox && !cancelled_.load(); ++look) {
    auto mailbox = RemoteMailbox::Of(pid);
    if (mailbox && mailbox->owner() == pid) return *mailbox;
    // A child that was forked past the hooks gets its own as soon as it reads its parent's.
    if (mailbox && look == 0) Nudge(pid, mailbox->reader(), cancelled_);
    if (const auto run = RunRecordedBy(pid))
      return Refusal(pid, fmt::format("it is already recording, into {}", run->string()));
    usleep(kBetweenLooks);
  }
  if (absl::Status there = CheckTarget(pid); !there.ok()) return there;
  return Refusal(pid,
                 "it has the library but no way to be armed: it could not trace when it began, is "
                 "of another version, or got no System V segment",
                 "see its stderr, and `sysctl kernel.shmmni`");
}

absl::Status Attachment::Add(pid_t pid) {
  if (absl::Status fit = CheckTarget(pid); !fit.ok()) return fit;
  if (absl::Status fit = CheckReach(pid); !fit.ok()) return fit;
  auto mailbox = MailboxOf(pid);
  if (!mailbox.ok()) return mailbox.status();
  if (const auto holder = mailbox->Holder()) {
    if (*holder == getpid()) return absl::OkStatus();  // Its parent has passed the order on.
    return Refusal(pid,
                   fmt::format("another gputrace (pid {}) is attached to it, and records into {}",
                               *holder, mailbox->folder().string()),
                   "end that first, or report on its folder");
  }
  mailbox->Post(monitor_->folder(), Lease::token());
  // An idle process would give no baseline. One that began dormant is never ptraced.
  if (mailbox->injected()) {
    usleep(kBetweenLooks);
    if (!mailbox->Answer(Lease::token())) Nudge(pid, mailbox->reader(), cancelled_);
  }
  if (const int error = mailbox->Answer(Lease::token()).value_or(0))
    return Disobeyed(pid, run_, error);
  unanswered_.emplace(pid, *std::move(mailbox));
  ++told_;
  return absl::OkStatus();
}

absl::Status Attachment::Begin(pid_t pid, const fs::path& runs) {
  const absl::Status made = MakeRun(pid, runs);
  return made.ok() ? Add(pid) : made;
}

// Parents come first, so that a child which is born meanwhile is either listed or armed.
std::vector<absl::Status> Attachment::AddChildren(pid_t pid) {
  std::vector<absl::Status> refusals;
  for (std::deque<pid_t> parents = {pid}; !parents.empty(); parents.pop_front()) {
    for (const pid_t child : ChildrenOf(parents.front())) {
      if (cancelled_.load()) return refusals;
      const absl::Status added = Add(child);
      const char state = ProcStatus(child).state();
      if (!added.ok() && state != 'X' && state != 'Z') refusals.push_back(added);
      parents.push_back(child);
    }
  }
  return refusals;
}

std::vector<absl::Status> Attachment::Step() {
  monitor_->Step();
  std::vector<absl::Status> refusals;
  std::erase_if(unanswered_, [&](const auto& entry) {
    const auto& [pid, mailbox] = entry;
    const std::optional<int> error = mailbox.Answer(Lease::token());
    if (error.value_or(0) != 0) refusals.push_back(Disobeyed(pid, run_, *error));
    const auto state = StateOf(pid);
    return error || !state || state->dead;
  });
  return refusals;
}

bool Attachment::Busy() { return !unanswered_.empty() || monitor_->Busy(); }

void Attachment::End() {
  if (!lease_) return;
  for (auto& [pid, mailbox] : unanswered_) mailbox.Withdraw(Lease::token());
  const bool left = monitor_->Busy();
  lease_.reset();
  monitor_->writer().Write(MonotonicNow(), format::Disarm{});
  if (!monitor_->Finish(left)) monitor_->Finish(true);
}

bool Attachment::HasRecords() const {
  format::FileName own;
  own << "-monitor-" << static_cast<uint64_t>(getpid()) << "-";
  bool found = false;
  ForEachEntry(run_, [&](const fs::path& path) {
    found = found || (path.extension() == format::kTraceSuffix &&
                      path.filename().native().find(own.view()) == std::string::npos);
  });
  return found;
}

}  // namespace gputrace
