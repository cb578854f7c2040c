#include "tools/attach/safe_point.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>

#include "spdlog/fmt/fmt.h"

namespace gputrace {
namespace {

constexpr size_t kMaxFrames = 1 << 14;
// dlopen with a lazy binding beneath it takes under half of this.
constexpr uint64_t kRoomForDlopen = 48 << 10;
// start_thread and clone, or __libc_start_call_main and __libc_start_main.
constexpr size_t kBaseFrames = 2;

// The program's own waits on a futex. libc's locks wait in the same way.
constexpr std::array kWaits = {"pthread_mutex_lock",
                               "pthread_mutex_timedlock",
                               "pthread_cond_wait",
                               "pthread_cond_timedwait",
                               "pthread_join",
                               "pthread_barrier_wait",
                               "sem_wait",
                               "sem_timedwait",
                               "syscall"};

// Calls that a program which never waits may spend all its time in. Their wrappers take no lock.
constexpr std::array<long, 14> kPlainCalls = {
    SYS_read, SYS_write, SYS_pread64,  SYS_pwrite64,   SYS_openat,      SYS_close, SYS_lseek,
    SYS_poll, SYS_ioctl, SYS_recvfrom, SYS_epoll_wait, SYS_sched_yield, SYS_ppoll, SYS_epoll_pwait};

// The same file as the process mapped: its root may not be ours. Else its memory must do.
int FindElf(Dwfl_Module* module, void** root, const char* name, Dwarf_Addr base, char** file_name,
            Elf** elf) {
  if (*root != nullptr && name[0] == '/') {
    const std::string path = *static_cast<const std::string*>(*root) + name;
    if (const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); fd >= 0) return fd;
  }
  return dwfl_linux_proc_find_elf(module, root, name, base, file_name, elf);
}

// The usual one may ask a server, while the thread stands still.
int FindNoDebugInfo(Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*,
                    GElf_Word, char**) {
  return -1;
}

constexpr Dwfl_Callbacks kCallbacks = {.find_elf = FindElf, .find_debuginfo = FindNoDebugInfo};

bool IsNamed(const RemoteModule& module, std::string_view stem) {
  const std::string_view name = module.first().file_name();
  return name.starts_with(std::string(stem) + ".so") || name.starts_with(std::string(stem) + "-2.");
}

}  // namespace

SafePoints::SafePoints(pid_t pid, const File& memory)
    : memory_(memory),
      root_(fmt::format("/proc/{}/root", pid)),
      ranges_(MappingsOf(pid)),
      modules_(ModulesOf(memory, ranges_)),
      unwinder_(dwfl_begin(&kCallbacks), dwfl_end) {
  std::error_code error;
  const std::string program =
      std::filesystem::read_symlink(fmt::format("/proc/{}/exe", pid), error);
  for (const RemoteModule& module : modules_) {
    const MappedRange& first = module.first();
    if (first.path == "[vdso]") vdso_ = &module;
    Owner owner = Owner::kProgram;
    if (module.Find("gnu_get_libc_version").address != 0) {
      if (libc_ == nullptr || first.start > libc_->first().start) libc_ = &module;
      owner = Owner::kLibc;
    } else if (IsNamed(module, "libpthread") || IsNamed(module, "librt") || first.inode == 0) {
      owner = Owner::kLibc;
    } else if (module.Find("_r_debug").address != 0 && first.file_name().starts_with("ld")) {
      owner = Owner::kLoader;
    } else if (IsNamed(module, "libdl")) {
      owner = Owner::kLoader;
    } else if (module.Find("malloc").address != 0 && !IsNamed(module, "libgputrace")) {
      const bool is_program = program == first.path || program == first.path + " (deleted)";
      executable_allocates_ |= is_program;
      if (!is_program) owner = Owner::kAllocator;
    }
    owners_.push_back(owner);
    if (owner != Owner::kLibc) continue;
    for (const char* name : kWaits) waits_.push_back(module.Find(name));
  }
  if (libc_ != nullptr) start_main_ = libc_->Find("__libc_start_main");
  dwfl_linux_proc_report(unwinder_.get(), pid);
  dwfl_report_end(unwinder_.get(), nullptr, nullptr);
  const auto set_root = [](Dwfl_Module*, void** data, const char*, Dwarf_Addr, void* root) -> int {
    *data = root;
    return DWARF_CB_OK;
  };
  dwfl_getmodules(unwinder_.get(), set_root, &root_, 0);
  AttachUnwinder(pid);
}

// With its own way of reading a process, libdw before 0.193 stops at a signed return address.
void SafePoints::AttachUnwinder(pid_t pid) {
  static constexpr Dwfl_Thread_Callbacks kReading = {
      .next_thread = [](Dwfl*, void*, void**) -> pid_t { return 0; },
      .get_thread =
          [](Dwfl*, pid_t, void* self, void** for_thread) {
            *for_thread = self;
            return true;
          },
      .memory_read =
          [](Dwfl*, Dwarf_Addr address, Dwarf_Word* word, void* self) {
            const size_t size = static_cast<SafePoints*>(self)
                                    ->memory_.Read(address, sizeof *word)
                                    .copy(reinterpret_cast<char*>(word), sizeof *word);
            *word = Unsigned(*word);
            return size == sizeof *word;
          },
      .set_initial_registers =
          [](Dwfl_Thread* thread, void* self) {
            const RegisterValues& values = static_cast<SafePoints*>(self)->registers_;
            dwfl_thread_state_register_pc(thread, values[kInstructionPointer]);
            return dwfl_thread_state_registers(
                thread, 0, std::max(kStackPointer, kReturnColumn) + 1, values.data());
          }};
  dwfl_attach_state(unwinder_.get(), nullptr, pid, &kReading, this);
}

SafePoints::Frames SafePoints::Unwind(const HeldThread& thread) {
  registers_ = thread.registers();
  Frames frames;
  const auto add = [](Dwfl_Frame* frame, void* argument) -> int {
    auto& so_far = *static_cast<Frames*>(argument);
    Dwarf_Addr address = 0;
    bool interrupted = false;
    if (!dwfl_frame_pc(frame, &address, &interrupted)) return DWARF_CB_ABORT;
    so_far.in_handler |= interrupted && !so_far.addresses.empty();
    so_far.addresses.push_back(interrupted ? address : address - 1);
    return so_far.addresses.size() < kMaxFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
  };
  dwfl_getthread_frames(unwinder_.get(), thread.tid(), add, &frames);
  frames.in_handler |=
      !kBareSignalReturn.empty() && std::ranges::any_of(frames.addresses, [&](uint64_t at) {
        return memory_.Read(at + 1, kBareSignalReturn.size()) == kBareSignalReturn;
      });
  return frames;
}

SafePoints::Owner SafePoints::OwnerOf(uint64_t address) const {
  for (size_t i = modules_.size(); i-- > 0;) {  // One may lie in a hole of the one before.
    if (modules_[i].Holds(address)) return owners_[i];
  }
  return Owner::kProgram;
}

// The main thread's stack grows as it is used, but not as it is written from outside.
bool SafePoints::HasRoom(uint64_t stack_pointer) const {
  const auto stack = std::ranges::find_if(
      ranges_, [&](const MappedRange& range) { return range.Holds(stack_pointer); });
  return stack != ranges_.end() &&
         stack_pointer - stack->start >=
             HeldThread::kStateSize + (stack->path == "[stack]" ? 0 : kRoomForDlopen);
}

// `libc_frames` are those at the top of the stack.
bool SafePoints::IsHarmless(const HeldThread& thread,
                            const std::vector<uint64_t>& libc_frames) const {
  // Nothing tells the frames of such an allocator from the program's, but it waits only for locks.
  if (!thread.blocked() && executable_allocates_) return false;
  if (libc_frames.empty()) return thread.syscall() != SYS_futex || !executable_allocates_;
  if (!thread.blocked()) {
    return libc_frames.size() == 1 && thread.syscall() &&
           std::ranges::find(kPlainCalls, *thread.syscall()) != kPlainCalls.end();
  }
  // A fork that a signal has put off holds malloc's locks.
  if (thread.syscall() == SYS_clone || thread.syscall() == SYS_clone3 ||
      thread.syscall() == SYS_fork || thread.syscall() == SYS_vfork) {
    return false;
  }
  if (thread.syscall() != SYS_futex) return true;
  // Conditions, semaphores and joins. Their entry points leave no frame to be known by.
  if ((thread.second_argument() & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET) return true;
  return !executable_allocates_ && std::ranges::any_of(waits_, [&](const RemoteSymbol& wait) {
    return wait.Holds(libc_frames.back());
  });
}

std::string_view SafePoints::Obstacle(const HeldThread& thread) {
  auto [frames, in_handler] = Unwind(thread);
  if (in_handler) return "in a signal handler";
  const auto has = [&, &all = frames](Owner owner) {
    return std::ranges::any_of(all, [&](uint64_t at) { return OwnerOf(at) == owner; });
  };
  if (has(Owner::kLoader)) return "inside the loader";
  if (has(Owner::kAllocator)) return "inside the allocator";

  const bool is_main = frames.size() >= 2 && start_main_.Holds(frames[frames.size() - 2]);
  if (is_main) frames.pop_back();
  size_t base = 0;
  for (; base < kBaseFrames && !frames.empty() && OwnerOf(frames.back()) == Owner::kLibc; ++base)
    frames.pop_back();
  if (!is_main && base < kBaseFrames) return "in code that has no unwind tables";

  const auto top_end =
      std::ranges::find_if(frames, [&](uint64_t at) { return OwnerOf(at) != Owner::kLibc; });
  const std::vector<uint64_t> top(frames.begin(), top_end);
  frames.erase(frames.begin(), top_end);
  if (has(Owner::kLibc)) return "in a function that libc called";
  if ((frames.empty() && top.empty()) || !IsHarmless(thread, top))
    return top.empty() ? "perhaps inside the program's own allocator" : "inside libc";
  return HasRoom(thread.stack_pointer()) ? "" : "short of stack";
}

}  // namespace gputrace
