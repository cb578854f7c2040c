#include "tools/diagnose/hang/stands.h"

#include <algorithm>
#include <initializer_list>

#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

using format::Wait;
using Parts = std::initializer_list<std::string_view>;

bool HasAny(std::string_view text, Parts parts) {
  return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != text.npos; });
}

bool BeginsWithAny(std::string_view text, Parts parts) {
  return std::ranges::any_of(parts, [&](auto part) { return text.starts_with(part); });
}

// `multiprocess` is a copy of the standard library's package.
bool IsPlumbing(const Frame& frame) {
  return IsStandardLibrary(frame.file) || PackageOf(frame.file) == "multiprocess";
}

// A thread's frames, in the parts that tell different things:
//
//     native ... | plumbing ... | caller ... | what a forked worker has of its parent
class Layers {
 public:
  explicit Layers(std::vector<Frame> frames) {
    for (Frame& frame : frames) {
      if (frame.kind == Frame::Kind::kNative) {
        if (python_.empty()) native_.push_back(std::move(frame));
        continue;
      }
      const bool begins_worker =
          frame.file.ends_with("/process.py") && frame.function.ends_with("_bootstrap");
      python_.push_back(std::move(frame));
      if (begins_worker) break;
    }
    plumbing_ = std::ranges::find_if_not(python_, IsPlumbing) - python_.begin();
  }

  bool has_python() const { return !python_.empty(); }
  bool has_own_code() const {
    return std::ranges::any_of(python_, [](const Frame& frame) {
      return IsUsersPython(frame.file) || IsTypedIn(frame.file);
    });
  }

  bool PlumbingIn(Parts files) const {
    return std::ranges::any_of(std::span(python_).first(plumbing_),
                               [&](const Frame& frame) { return HasAny(frame.file, files); });
  }
  bool InnermostIs(std::string_view file, std::string_view function) const {
    return has_python() && python_[0].file.ends_with(file) &&
           python_[0].function.ends_with(function);
  }

  const Frame* caller() const { return plumbing_ < python_.size() ? &python_[plumbing_] : nullptr; }
  bool CallerIn(Parts files) const { return caller() != nullptr && HasAny(caller()->file, files); }

  // The outermost such native frame, or null.
  const Frame* InLibrary(Parts names) const {
    const auto found = std::find_if(native_.rbegin(), native_.rend(), [&](const Frame& frame) {
      return BeginsWithAny(BaseName(frame.module), names);
    });
    return found != native_.rend() ? &*found : nullptr;
  }
  bool InFunction(Parts names) const {
    return std::ranges::any_of(
        native_, [&](const Frame& frame) { return BeginsWithAny(frame.function, names); });
  }

  // The library whose own code waits, or empty if that is Python's.
  std::string_view Library() const {
    const auto own = std::ranges::find_if_not(
        native_, [](const Frame& frame) { return IsLanguageRuntime(frame.module); });
    return own == native_.end() || IsStandardLibrary(own->module) ? "" : BaseName(own->module);
  }

 private:
  std::vector<Frame> native_;
  std::vector<Frame> python_;
  size_t plumbing_ = 0;
};

// Its name, which may be empty.
std::optional<std::string> CollectiveOf(const Layers& layers) {
  const bool in_torch =
      layers.CallerIn({"/torch/distributed/", "/torch/nn/parallel/distributed.py"}) &&
      !layers.CallerIn({"/elastic/", "/launcher/", "/checkpoint/", "/run.py"});
  if (in_torch && layers.CallerIn({"/distributed_c10d.py"}))
    return layers.caller()->function.substr(layers.caller()->function.rfind('.') + 1);
  if (in_torch && layers.CallerIn({"/rendezvous.py"})) return "init_process_group";
  if (const Frame* frame = layers.InLibrary({"libmpi", "libnccl"})) {
    const std::string& name = frame->function;
    return name.substr(BeginsWithAny(name, {"PMPI_", "pnccl"}) ? 1 : 0);
  }
  if (in_torch || layers.InFunction({"c10d::", "gloo::"})) return "";
  return std::nullopt;
}

// Libraries keep threads and workers that wait for something to do.
bool IsHelperAtRest(const Layers& layers, Wait wait, bool serves) {
  if (layers.InnermostIs("/resource_tracker.py", "main") ||
      (wait == Wait::kClients && layers.PlumbingIn({"/forkserver.py"}))) {
    return true;
  }
  const bool rests = wait == Wait::kLock || wait == Wait::kSharedLock || wait == Wait::kReading ||
                     wait == Wait::kSleep || wait == Wait::kClients;
  if (!serves || !rests || !layers.has_python() || layers.has_own_code()) return false;
  if (layers.caller() == nullptr)
    return layers.PlumbingIn({"/multiprocess", "/concurrent/futures/", "/logging/"});
  return layers.CallerIn({"/torch/utils/data/_utils/worker.py", "/_utils/pin_memory.py",
                          "/torch/_inductor/", "/tqdm/", "/wandb/", "/tensorboard", "/loky/",
                          "/sentry_sdk/", "/mlflow/", "/rich/"});
}

Awaited OfFutex(const Layers& layers, const ThreadStack& thread) {
  if (thread.holder != 0) return Awaited::kLock;
  if (layers.InnermostIs("/threading.py", "_shutdown")) return Awaited::kThread;
  if (layers.PlumbingIn({"/pool.py", "/concurrent/futures/"})) return Awaited::kWorker;
  const bool event =
      layers.InnermostIs("/threading.py", "wait") || thread.wait == Wait::kSharedLock;
  return event ? Awaited::kEvent : Awaited::kLock;
}

Awaited OfSystemCall(const Layers& layers, const ThreadStack& thread) {
  switch (thread.wait) {
    case Wait::kRunning:
      return Awaited::kNothing;
    case Wait::kSpinning:
      return Awaited::kSpin;
    case Wait::kSleep:
      return layers.PlumbingIn({"/subprocess.py"}) ? Awaited::kChild : Awaited::kTime;
    case Wait::kLock:
    case Wait::kSharedLock:
      return OfFutex(layers, thread);
    case Wait::kThread:
      return Awaited::kThread;
    case Wait::kChild:
      return Awaited::kChild;
    case Wait::kReading:
      return thread.peers.empty() ? Awaited::kInput : Awaited::kPipe;
    case Wait::kWriting:
      return Awaited::kReader;
    case Wait::kNetwork:
      return Awaited::kNetwork;
    case Wait::kClients:
      return Awaited::kClient;
    case Wait::kTerminal:
      return Awaited::kInput;
    case Wait::kFile:
      return Awaited::kFile;
    case Wait::kFileLock:
      return Awaited::kFileLock;
    default:
      return Awaited::kUnknown;
  }
}

// A thread that `serves` is not the one that runs the user's program.
Stand StandOf(const Layers& layers, const ThreadStack& thread, bool serves) {
  Stand stand = {OfSystemCall(layers, thread),
                 thread.object,
                 layers.has_python(),
                 layers.has_own_code(),
                 thread.wait == Wait::kSharedLock,
                 layers.CallerIn({"/torch/autograd/"})};
  const bool on_futex = thread.wait == Wait::kLock || thread.wait == Wait::kSharedLock;
  if (on_futex) stand.detail = layers.Library();
  if (thread.wait == Wait::kStopped) {
    stand.awaited = Awaited::kContinuation;
  } else if (const auto collective = CollectiveOf(layers);
             collective && thread.wait != Wait::kFile) {
    stand.awaited = Awaited::kCollective;
    stand.detail = *collective;
  } else if (layers.InLibrary({"libnvidia-ptxjitcompiler", "libnvidia-nvvm"}) != nullptr) {
    stand.awaited = Awaited::kNothing;  // The driver compiles.
  } else if (layers.InLibrary({"libcuda.so", "libcudart"}) != nullptr ||
             (layers.CallerIn({"/torch/cuda/"}) &&
              layers.caller()->function.ends_with("synchronize"))) {
    stand.awaited = Awaited::kGpu;
    stand.detail.clear();
  } else if (thread.wait != Wait::kRunning &&
             BeginsWithAny(layers.Library(), {"libgomp", "libiomp", "libomp"})) {
    stand.awaited = Awaited::kThreadPool;
    stand.detail = layers.Library();
  } else if (IsHelperAtRest(layers, thread.wait, serves)) {
    stand.awaited = Awaited::kTask;
  } else if (layers.CallerIn({"/torch/utils/data/dataloader.py"}) &&
             (on_futex || thread.wait == Wait::kReading)) {
    stand.awaited = Awaited::kBatch;
  } else if (layers.CallerIn({"/filelock/"}) && thread.wait == Wait::kSleep) {
    stand.awaited = Awaited::kFileLock;
  }
  stand.for_children |= stand.awaited == Awaited::kBatch || stand.awaited == Awaited::kWorker;
  return stand;
}

}  // namespace

const Stand& Stands::Of(ProcessId id, const ThreadStack& thread) {
  const bool serves = thread.ids[0] != blame_.process(id).pid || blame_.IsWorker(id);
  const auto [entry, added] = known_.try_emplace(
      {thread.stack, thread.wait, thread.holder != 0, thread.peers.empty(), serves, thread.object});
  if (added) entry->second = StandOf(Layers(blame_.FramesOf(thread.stack)), thread, serves);
  return entry->second;
}

Waiter Stands::WaiterOf(ProcessId id, const ThreadStack& thread) {
  const Stand& stand = Of(id, thread);
  Waiter waiter = {
      id,          thread.ids[0], stand.awaited, stand.detail, blame_.SiteOf({id, thread.stack}),
      thread.stack};
  if (const auto rank = blame_.process(id).rank) waiter.ranks = {*rank};
  return waiter;
}

}  // namespace gputrace
