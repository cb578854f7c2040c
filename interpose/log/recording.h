// How a hook writes down a fact:
//
//   if (Recording recording; recording) {
//     recording.Write(format::Acquire{.call = recording.Id(call), .stack = StackOf(recording)});
//   }
#pragma once

#include <atomic>
#include <cstdint>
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
    errno_ = &errno;
    given_errno_ = *errno_;
    if (thread_state.tid == 0 && !vfork_child_) thread_state.tid = Sys(SYS_gettid);
    lane_ = Lane::Borrow(vfork_child_ ? Sys(SYS_gettid) : thread_state.tid, thread_state.lane);
    if (lane_ == nullptr && !vfork_child_) [[unlikely]] {
      lane_ = BorrowAfterLoss();
    }
  }
  [[gnu::always_inline]] ~Recording() {
    if (lane_ != nullptr) lane_->Return();
    if (errno_ != nullptr) *errno_ = given_errno_;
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

  // For what no other process or monitor needs the exact time of: it keeps its order among this
  // process's records, but may be stamped up to a scheduler tick early.
  template <typename Record>
  bool WriteNext(const Record& record) {
    return lane_->Write(record, thread_state.last_time, tick());
  }

  uint64_t tick() { return tick_ != 0 ? tick_ : tick_ = CoarseNow(); }

  uint64_t Id(Call& call) {
    const uint64_t known = call.definition_.load(std::memory_order_acquire);
    return known >> 32 == image_generation ? static_cast<uint32_t>(known) : Define(call);
  }

 private:
  friend uint64_t StackOf(Recording& recording);

  [[gnu::cold]] static Lane* BorrowAfterLoss();
  [[gnu::cold]] uint64_t Define(Call& call);

  int* errno_ = nullptr;  // A dormant hook has no need of it.
  int given_errno_ = 0;
  LogUse log_use_;
  Lane* lane_ = nullptr;
  // These two are 0 until they are asked for.
  uint64_t tick_ = 0;
  uint32_t stack_ = 0;
  bool vfork_child_ = false;
};

}  // namespace gputrace::interpose
