#include "interpose/log/role.h"

#include "interpose/signals/mapped_access.h"

namespace gputrace::interpose {

constinit const std::atomic<uint32_t> kNotTraced;
constinit std::atomic<const std::atomic<uint32_t>*> traced_flag = &kNotTraced;
constinit std::atomic<const std::atomic<uint32_t>*> lease = &kNotTraced;
std::atomic<uint32_t> lease_token;
std::atomic<int> log_users;

uint32_t ReadLease() {
  const MappedAccess access;
  return lease.load(std::memory_order_acquire)->load(std::memory_order_relaxed);
}

bool MayBeTraced() { return CurrentRole() == Role::kTraced || attachable; }

bool LogUse::Enter() {
  ++thread_state.log_uses;
  log_users.fetch_add(1);
  return attach_state.load() == AttachState::kArmed || thread_state.switching;
}

void LogUse::Leave() {
  log_users.fetch_sub(1);
  --thread_state.log_uses;
}

}  // namespace gputrace::interpose
