#include "tools/threads/remote.h"

#include <algorithm>
#include <ranges>

#include "tools/system/processor.h"

namespace gputrace::inspect {

absl::StatusOr<std::unique_ptr<Remote>> Remote::Open(pid_t pid, uint64_t cache) {
  absl::StatusOr<Target> target = OpenAnyProcess(pid);
  if (!target.ok()) return target.status();
  return std::make_unique<Remote>(pid, *std::move(target), cache);
}

Remote::Remote(pid_t pid, Target target, uint64_t cache)
    : pid_(pid), target_(std::move(target)), memory_(*target_.memory, target_.regions, cache) {
  if (target_.symbols.type_type == 0) return;
  const absl::StatusOr<Interpreter> found = Interpreter::Find(memory_, target_.symbols);
  if (found.ok()) python_ = *found;
  if (absl::IsUnimplemented(found.status())) gap_ = std::string(found.status().message());
}

pid_t Remote::IdOfThread(uint64_t handle) {
  return LooksLikePointer(handle) ? std::max(memory_.Read<pid_t>(handle + kIdInThread), 0) : 0;
}

std::map<pid_t, PythonThread> Remote::PythonThreads() {
  std::map<pid_t, PythonThread> threads;
  if (!python_) return threads;
  // A new thread's state has its creator's id at first, so the oldest wins.
  for (const PythonThread& thread : ListThreads(*python_))
    threads.try_emplace(IdOfThread(thread.id), thread);
  threads.erase(0);
  return threads;
}

uint32_t Remote::AddFrames(const PythonThread& thread, StackTable& table) const {
  uint32_t link = 0;
  for (const Address frame : std::views::reverse(thread.frames)) {
    const Address code = CodeOf(*python_, frame);
    if (code == 0) break;
    const SourceLine function = DescribeCode(*python_, code);
    link = table.python_frames.Add({link, table.functions.Add({function.file, function.function}),
                                    CurrentLine(*python_, frame),
                                    std::ranges::count(thread.entries, frame) != 0});
  }
  return link;
}

}  // namespace gputrace::inspect
