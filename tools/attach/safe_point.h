// Whether a stopped thread can call dlopen where it stands.
#pragma once

#include <elfutils/libdwfl.h>

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "tools/system/held_thread.h"
#include "tools/system/remote_modules.h"

namespace gputrace {

// A thread holds the locks of libc, the loader or the allocator only while one of their functions
// is on its stack. So the whole stack is unwound, and such frames are allowed only at its very
// base, and at its top in a call that is known to hold none.
class SafePoints {
 public:
  // Takes the modules as they are now. `memory` must outlive it.
  SafePoints(pid_t pid, const File& memory);

  // Null while the process is only starting.
  const RemoteModule* libc() const { return libc_; }
  const RemoteModule* vdso() const { return vdso_; }

  // Empty if it is safe, else where the thread is, as in "inside the allocator".
  std::string_view Obstacle(const HeldThread& thread);

 private:
  enum class Owner { kProgram, kLibc, kLoader, kAllocator };
  struct Frames {
    std::vector<uint64_t> addresses;  // Innermost first.
    bool in_handler = false;
  };

  void AttachUnwinder(pid_t pid);
  Frames Unwind(const HeldThread& thread);
  Owner OwnerOf(uint64_t address) const;
  bool HasRoom(uint64_t stack_pointer) const;
  bool IsHarmless(const HeldThread& thread, const std::vector<uint64_t>& libc_frames) const;

  const File& memory_;
  RegisterValues registers_ = {};  // Of the thread that is being unwound.
  std::string root_;
  std::vector<MappedRange> ranges_;
  std::vector<RemoteModule> modules_;
  std::vector<Owner> owners_;
  const RemoteModule* libc_ = nullptr;
  const RemoteModule* vdso_ = nullptr;
  RemoteSymbol start_main_;
  std::vector<RemoteSymbol> waits_;
  bool executable_allocates_ = false;
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> unwinder_;
};

}  // namespace gputrace
