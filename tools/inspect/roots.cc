#include "tools/inspect/roots.h"

#include <ranges>

#include "tools/inspect/frames.h"
#include "tools/symbolize/ownership.h"

namespace gputrace::inspect {
namespace {

// A module's name and file are among its first entries, and some have thousands.
Address EarlyGlobal(const Interpreter& python, Address globals, std::string_view name) {
  constexpr uint64_t kEarlyEntries = 64;
  const DictKeys keys = python.KeysAt(python.Field(globals, python_body::kDictKeys));
  for (uint64_t i = 1; i <= std::min(keys.count, kEarlyEntries); ++i) {
    const Address end = keys.entries + i * keys.stride;
    if (python.TextIs(python.memory().Read(end - 2 * kWord), name)) {
      return python.memory().Read(end - kWord);
    }
  }
  return 0;
}

}  // namespace

bool IsMainModule(std::string_view name) { return name == "__main__" || name == "__mp_main__"; }

Roots::Roots(const Interpreter& python) {
  const Address table = python.modules();
  const Address module_type = python.TypeOf(python.Lookup(table, "sys"));
  const auto add = [&](Address key, Address module) {
    // Anything can be put there. Others are reached through sys.modules.
    Address type = python.TypeOf(module);
    for (int i = 0; i < 8 && type != module_type; ++i)
      type = python.Field(type, python_body::kTypeBase);
    if (type == module_type) Add(python, python.GlobalsOf(module), key);
  };
  add(0, python.Lookup(table, "__main__"));
  python.ForEachItem(table, add);

  bool first = true;
  for (const PythonThread& thread : ReadThreads(python)) {
    for (const Address frame : std::views::reverse(thread.frames)) {
      const Address globals = python.memory().Read(frame + python.heap().variables.globals);
      // What runpy or exec() runs has globals that no module has.
      Add(python, globals, 0);
      const Module* module = WithGlobals(globals);
      frames_.push_back({frame, module != nullptr && module->users, first});
    }
    first = false;
  }
}

void Roots::Add(const Interpreter& python, Address globals, Address key) {
  if (!python.IsDict(globals) || !by_globals_.emplace(globals, modules_.size()).second) return;
  Module& module = modules_.emplace_back();
  module.globals = globals;
  module.name = python.Text(EarlyGlobal(python, globals, "__name__"));
  if (module.name.empty()) module.name = python.Text(key);
  module.file = python.Text(EarlyGlobal(python, globals, "__file__"), kPage);
  module.users = module.file.empty() || IsTypedIn(module.file) ? IsMainModule(module.name)
                                                               : IsUsersPython(module.file);
  const auto [named, added] = by_name_.emplace(module.name, modules_.size() - 1);
  // A launcher and the script that it runs are both __main__.
  if (!added && module.users && !modules_[named->second].users) named->second = modules_.size() - 1;
}

const Module* Roots::WithGlobals(Address globals) const {
  const auto found = by_globals_.find(globals);
  return found == by_globals_.end() ? nullptr : &modules_[found->second];
}

const Module* Roots::Named(std::string_view name) const {
  const auto found = by_name_.find(std::string(name));
  return found == by_name_.end() ? nullptr : &modules_[found->second];
}

bool Roots::IsUsers(std::string_view module) const {
  const Module* found = Named(module);
  return found != nullptr && found->users;
}

}  // namespace gputrace::inspect
