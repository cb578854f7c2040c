// How a hook writes down a fact:
//
//   if (Recording recording; recording) {
//     recording.Write(format::Acquire{.call = recording.Id(call), .stack = StackOf(recording)});
//   }
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string_view>

#include "interpose/log/lane.h"
#include "interpose/log/role.h"
#include "interpose/state/image.h"
#include "interpose/system/errno_kept.h"

namespace gputrace::interpose {

// A function as the trace knows it.
class Call {
 public:
  constexpr explicit Call(const char* function, std::string_view resource = {})
      : function_(function), resource_(resource) {}

  const char* function() const { return function_; }
  std::string_view resource() const { return resource_; }

  // Whether a refusal is still waiting for a Recover record.
  std::atomic<bool> refused = false;

 private:
  friend class Recording;
  const char* function_;
  std::string_view resource_;
  std::atomic<uint64_t> definition_ = 0;  // The image's generation, then the id.
};

// Holds a lane and keeps errno. It must end before the real call begins.
class Recording {
 public:
  enum InVforkChild : bool { kSkip, kAlsoRecord };

  // A vfork child's fds are its own and its log is its parent's, so by default it records nothing.
  [[gnu::always_inline]] explicit Recording(InVforkChild in_vfork_child = kSkip) {
    const Role role = CurrentRole();
    vfork_child_ = role == Role::kVforkChild;
    if (role == Role::kUntraced || (vfork_child_ && in_vfork_child == kSkip)) return;
    if (!log_use_.Begin()) return;
    errno_kept_.emplace();
    if (thread_state.tid == 0 && !vfork_child_) thread_state.tid = Sys(SYS_gettid);
    lane_ = Lane::Borrow(vfork_child_ ? Sys(SYS_gettid) : thread_state.tid, thread_state.lane);
    if (lane_ == nullptr && !vfork_child_) [[unlikely]] {
      lane_ = BorrowAfterLoss();
    }
  }
  ~Recording() {
    if (lane_ != nullptr) lane_->Return();
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  explicit operator bool() const { return lane_ != nullptr; }
  bool in_vfork_child() const { return vfork_child_; }
  size_t lane_number() const { return lane_->number(); }
  Scratch& scratch() const { return lane_->scratch(); }

  template <typename Record>
  bool Write(const Record& record) {
    return lane_->Write(record, thread_state.last_time);
  }

  uint64_t Id(Call& call) {
    const uint64_t known = call.definition_.load(std::memory_order_acquire);
    return known >> 32 == image_generation ? static_cast<uint32_t>(known) : Define(call);
  }

 private:
  friend uint64_t StackOf(Recording& recording);

  [[gnu::cold]] static Lane* BorrowAfterLoss();
  uint64_t Define(Call& call);

  std::optional<ErrnoKept> errno_kept_;  // A dormant hook has no need of it.
  LogUse log_use_;
  Lane* lane_ = nullptr;
  uint32_t stack_ = 0;  // 0 until it is asked for.
  bool vfork_child_ = false;
};

}  // namespace gputrace::interpose
