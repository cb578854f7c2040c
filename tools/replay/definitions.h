// What the ids of one file stand for.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "tools/ledger/resource.h"
#include "tools/replay/by_id.h"
#include "tools/replay/saved/ledger.h"
#include "trace_format/encoder.h"

namespace gputrace {

using CallCounts = std::map<std::string, CallCount>;  // By function.

void AddTo(CallCounts& sums, const CallCounts& counts);

struct CallInfo {
  CallInfo(std::string_view function = "a call", std::string_view resource = {})
      : function(function), resource(resource), row(&ResourceNamed(resource)) {}

  std::string function;
  std::string resource;
  const Resource* row;
  Account* account = nullptr;  // Found on first use.
  uint64_t releases = 0;
  uint64_t others = 0;
  uint64_t failures = 0;
};

// An id that was never defined, as after damage, stands for the unknown stack or call.
class Definitions {
 public:
  using IdMap = absl::flat_hash_map<uint64_t, uint32_t>;

  Definitions(StackTable& table, Process& process) : table_(table), process_(process) {}

  void Add(const format::Call& call);
  void Add(const format::Module& module);
  void Add(const format::Export& function);
  void Add(const format::Code& code);
  void Add(const format::Frames& frames);
  void Add(const format::Stack& stack);
  void Add(const format::Python& python);

  CallInfo& Call(uint64_t id) {
    CallInfo* const known = quick_calls_.Find(id);
    return known != nullptr ? *known : FindCall(id);
  }
  // If the call's definition was lost, a small key still shows that it was about an fd.
  CallInfo& Call(uint64_t id, format::Key key) {
    CallInfo& call = Call(id);
    return &call == &unknown_call_ && key.value < format::kSmallKeys ? unknown_fd_call_ : call;
  }
  StackId Stack(uint64_t id) const {
    const StackId known = quick_stacks_.Find(id);
    return known != 0 ? known : Find(stacks_, id);
  }
  const IdMap& stacks() const { return stacks_; }

  void AddCallCounts(CallCounts& counts) const;
  void ForgetCalls();

  void Transfer(Archive& a);

 private:
  struct CodeInfo {
    uint32_t function = 0;
    uint32_t first_line = 0;
    std::string line_table;
  };

  [[gnu::noinline]] CallInfo& FindCall(uint64_t id);
  [[gnu::noinline]] static uint32_t Find(const IdMap& ids, uint64_t id) {
    const auto found = ids.find(id);
    return found != ids.end() ? found->second : 0;
  }

  StackTable& table_;
  Process& process_;
  absl::node_hash_map<uint64_t, CallInfo> calls_;
  CallInfo unknown_call_;
  CallInfo unknown_fd_call_ = {"a call", format::kFd};
  absl::flat_hash_map<uint64_t, CodeInfo> codes_;
  IdMap modules_;
  IdMap python_frames_;
  IdMap native_frames_;
  IdMap stacks_;
  ById<CallInfo*> quick_calls_;
  ById<StackId> quick_stacks_;
};

}  // namespace gputrace
