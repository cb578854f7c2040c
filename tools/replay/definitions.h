// What the ids of one file stand for.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "tools/ledger/nearby_hash.h"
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
  using IdMap = absl::flat_hash_map<uint64_t, uint32_t, NearbyHash>;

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
  StackId Stack(uint64_t id) const { return stacks_.Find(id); }
  const IdMap& stacks() const { return stacks_.all; }

  void AddCallCounts(CallCounts& counts) const;
  void ForgetCalls();

  void Transfer(Archive& a);

 private:
  struct CodeInfo {
    uint32_t function = 0;
    uint32_t first_line = 0;
    std::string line_table;
  };

  // From the file's ids to the ledger's.
  struct Ids {
    uint32_t Find(uint64_t id) const {
      const uint32_t known = quick.Find(id);
      return known != 0 ? known : FindInAll(id);
    }
    [[gnu::noinline]] uint32_t FindInAll(uint64_t id) const {
      const auto found = all.find(id);
      return found != all.end() ? found->second : 0;
    }
    void Set(uint64_t id, uint32_t value) { quick.Remember(id, all[id] = value); }

    IdMap all;
    ById<uint32_t> quick;
  };

  [[gnu::noinline]] CallInfo& FindCall(uint64_t id);

  StackTable& table_;
  Process& process_;
  absl::node_hash_map<uint64_t, CallInfo> calls_;
  CallInfo unknown_call_;
  CallInfo unknown_fd_call_ = {"a call", format::kFd};
  absl::flat_hash_map<uint64_t, CodeInfo> codes_;
  Ids modules_;
  Ids python_frames_;
  Ids native_frames_;
  Ids stacks_;
  ById<CallInfo*> quick_calls_;
};

}  // namespace gputrace
