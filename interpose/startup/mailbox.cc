#include "interpose/startup/mailbox.h"

#include <sys/shm.h>
#include <sys/stat.h>

#include "interpose/loader/link_maps.h"
#include "interpose/log/role.h"
#include "interpose/system/kernel.h"
#include "interpose/system/own_mappings.h"

namespace gputrace::interpose {
namespace {

constexpr uint32_t kKeysTried = 16;

// The program may need ids itself.
bool HalfTheIdsAreFree() {
  shminfo limits = {};
  const long highest = Sys(SYS_shmctl, 0, IPC_INFO, &limits);
  return highest >= 0 && static_cast<uint64_t>(highest) < limits.shmmni / 2;
}

long MakeSegment(uint32_t pid) {
  long id = HalfTheIdsAreFree() ? -EEXIST : -ENOSPC;
  for (uint32_t i = 0; i < kKeysTried && id == -EEXIST; ++i) {
    id = Sys(SYS_shmget, format::kMailboxKeys | ((pid + i) & 0xffff), PageSize(),
             IPC_CREAT | IPC_EXCL | S_IRUSR | S_IWUSR);
  }
  return id;
}

}  // namespace

format::Mailbox* OpenMailbox(format::Mailbox* inherited) {
  const auto pid = static_cast<uint32_t>(Sys(SYS_getpid));
  if (inherited != nullptr) {
    UnlistOwn(inherited);
    Sys(SYS_shmdt, inherited);
  }
  const long id = MakeSegment(pid);
  if (id < 0) return nullptr;
  const long address = Sys(SYS_shmat, id, nullptr, 0);
  Sys(SYS_shmctl, id, IPC_RMID, nullptr);
  if (address < 0) return nullptr;
  ListOwn({static_cast<uintptr_t>(address), PageSize()});
  auto* opened = reinterpret_cast<format::Mailbox*>(address);
  opened->pid = pid;
  opened->injected = LoadedLate();
  opened->reader = reinterpret_cast<uintptr_t>(&FindRole);
  opened->bell.store(format::kAsleep);
  opened->magic.store(format::kMailboxMagic);
  return opened;
}

}  // namespace gputrace::interpose
