// Another process, opened for reading its threads: its memory, and its Python if it has one.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "tools/inspect/frames.h"
#include "tools/inspect/interpreter.h"
#include "tools/inspect/target.h"
#include "tools/ledger/stack_table.h"

namespace gputrace::inspect {

class Remote {
 public:
  // Fails as OpenAnyProcess does. It keeps up to `cache` bytes of the process's pages.
  static absl::StatusOr<std::unique_ptr<Remote>> Open(pid_t pid, uint64_t cache);

  Remote(pid_t pid, Target target, uint64_t cache);
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;

  pid_t pid() const { return pid_; }
  const Target& target() const { return target_; }
  Memory& memory() { return memory_; }
  // Null if it has none, or none that can be read now.
  const Interpreter* python() const { return python_ ? &*python_ : nullptr; }
  // Why one that it has can never be read, or empty.
  const std::string& gap() const { return gap_; }

  // With no frames yet, by the ids that the process itself knows them by.
  std::map<pid_t, PythonThread> PythonThreads();
  // 0 if that is no pthread_t.
  pid_t IdOfThread(uint64_t handle);

  // The innermost link of the thread's frames, which must have been read.
  uint32_t AddFrames(const PythonThread& thread, StackTable& table) const;

 private:
  pid_t pid_;
  Target target_;
  Memory memory_;
  std::optional<Interpreter> python_;
  std::string gap_;
};

inline constexpr size_t kDeepestPythonStack = 1000;

}  // namespace gputrace::inspect
