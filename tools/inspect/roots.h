// Where every path begins: the globals of modules, and the frames that are running.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/inspect/interpreter.h"

namespace gputrace::inspect {

struct Module {
  std::string name;
  std::string file;  // Empty if it has none, as in a notebook.
  Address globals = 0;
  bool users = false;
};

struct RunningFrame {
  Address frame = 0;
  bool users = false;
  bool in_first_thread = false;
};

class Roots {
 public:
  explicit Roots(const Interpreter& python);

  // The main module comes first.
  const std::vector<Module>& modules() const { return modules_; }
  // Each thread's outermost comes first.
  const std::vector<RunningFrame>& frames() const { return frames_; }

  // Null if there is none.
  const Module* WithGlobals(Address globals) const;
  const Module* Named(std::string_view name) const;
  bool IsUsers(std::string_view module) const;

 private:
  void Add(const Interpreter& python, Address globals, Address key);

  std::vector<Module> modules_;
  std::vector<RunningFrame> frames_;
  absl::flat_hash_map<Address, size_t> by_globals_;
  absl::flat_hash_map<std::string, size_t> by_name_;
};

// Of a script, or of the script that started a spawned worker.
bool IsMainModule(std::string_view name);

}  // namespace gputrace::inspect
