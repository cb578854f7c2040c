#include "tools/attach/remote_mailbox.h"

#include <sys/shm.h>

#include <cstring>

#include "spdlog/fmt/fmt.h"
#include "tools/system/file.h"
#include "tools/system/proc_files.h"
#include "trace_format/control.h"

namespace gputrace {

RemoteMailbox::RemoteMailbox(void* page) : page_(static_cast<format::Mailbox*>(page), shmdt) {}

std::optional<RemoteMailbox> RemoteMailbox::Of(pid_t pid) {
  const std::string prefix = fmt::format("/SYSV{:04x}", format::kMailboxKeys >> 16);
  for (const MappedRange& range : MappingsOf(pid)) {
    if (!range.path.starts_with(prefix)) continue;
    void* page = shmat(static_cast<int>(range.inode), nullptr, 0);
    if (reinterpret_cast<intptr_t>(page) == -1) continue;
    RemoteMailbox mailbox(page);
    if (mailbox.page_->magic.load() == format::kMailboxMagic) return mailbox;
  }
  return std::nullopt;
}

std::filesystem::path RemoteMailbox::folder() const {
  return std::string(page_->folder.data(), strnlen(page_->folder.data(), page_->folder.size()));
}

std::optional<pid_t> RemoteMailbox::Holder() const {
  const uint32_t token = page_->token.load();

  bool held = false;
  if (token == 0) return std::nullopt;
  ForEachEntry(folder(), [&](const std::filesystem::path& path) {
    held = held ||
           (path.extension() == format::kControlSuffix &&
            File(path).Read(offsetof(format::ControlPage, lease), sizeof token) == BytesOf(token));
  });
  return held ? std::optional(static_cast<pid_t>(token)) : std::nullopt;
}

void RemoteMailbox::Post(const std::filesystem::path& run, uint32_t token) {
  page_->token.store(0);
  page_->answered.store(0);
  page_->folder = {};
  run.native().copy(page_->folder.data(), page_->folder.size() - 1);
  page_->token.store(token);
  page_->bell.store(format::kRung);
}

std::optional<int> RemoteMailbox::Answer(uint32_t token) const {
  if (page_->answered.load() != token) return std::nullopt;
  return static_cast<int>(page_->error.load());
}

void RemoteMailbox::Withdraw(uint32_t token) {
  if (page_->token.load() == token) page_->bell.store(format::kAsleep);
}

}  // namespace gputrace
