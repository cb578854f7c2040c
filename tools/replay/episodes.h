// The failures of one process image, and which of them it recovered from.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "tools/replay/context.h"
#include "tools/replay/stack_roles.h"

namespace gputrace {

// A call that worked.
struct Success {
  const std::string& call;
  uint64_t thread = 0;
  std::optional<StackId> stack;  // Without one, it stands for any of that call's refusals.
  uint64_t size = 0;
  std::string_view name;
  bool tensor = false;
};

class Episodes {
 public:
  Episodes(const Context& context, StackRoles& roles) : context_(context), roles_(roles) {}

  // `describe` fills in a fresh scene, and is called only if no recent one will do.
  void Refused(Failure failure, const std::function<void(Scene&)>& describe);

  void Succeeded(const Success& success) {
    if (success.tensor && !driver_refusals_.empty()) driver_refusals_.erase(success.thread);
    if (!open_.empty()) Recover(success);
  }

  // The thread took something whose refusals end in other ways, such as a block of the heap.
  void Worked(uint64_t thread, StackId stack) {
    if (!open_.empty()) CountWork(thread, stack);
  }

  // A segment arrived from another process, which is what a call to a lost peer was after.
  void ReceivedSegment();

  // PyTorch gives up on a tensor only after the driver has refused it, unless a limit of its own
  // stops it first. Marks those refusals as told, and notes in `tensor` what they were.
  void Supersede(Failure& tensor);

  // The scene that facts arriving now belong to, if there is one.
  Scene* CurrentScene(Shortage shortage) const;
  // There must be one.
  std::shared_ptr<Scene> LastScene(Shortage shortage) const { return scenes_.at(shortage); }

  // In a checkpoint of version 1, the next refusal stands for a whole run, whose outcome is known.
  // No kept record changes that until the summary resumes the ordinary rules.
  void Expect(const format::FoldedFailure& run) { expected_ = run; }
  void Resume();

  void Transfer(Archive& a);
  // After loading, for each failure of this process.
  void Adopt(Failure& failure);

 private:
  void Restore(Failure failure, Failure*& known, const std::function<void(Scene&)>& describe);
  void Describe(Shortage shortage, const std::function<void(Scene&)>& describe);
  Failure*& Known(const Failure& like);
  void CountWork(uint64_t thread, StackId stack);
  void Recover(const Success& success);
  bool Answers(const Success& success, const Failure& failure);
  void Count(LaterWork& work, const Failure& failure, StackId stack);
  bool OfCache(const Failure& failure);

  Context context_;
  StackRoles& roles_;
  std::map<uint64_t, uint64_t> driver_refusals_;  // Of each thread's cache, since its last tensor.
  std::map<std::tuple<Shortage, std::string, uint64_t, int>, Failure*> failures_;
  std::vector<Failure*> open_;  // Those that are not recovered.
  std::map<Shortage, std::shared_ptr<Scene>> scenes_;
  std::optional<format::FoldedFailure> expected_;
  std::vector<Failure*> restored_;
  uint64_t last_episode_ = 0;
};

}  // namespace gputrace
