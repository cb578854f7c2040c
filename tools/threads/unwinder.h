// Another process's native stacks, by the unwind tables of the files that it has mapped.
#pragma once

#include <elfutils/libdw.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tools/symbolize/elf_file.h"
#include "tools/system/processor.h"
#include "tools/threads/remote.h"

namespace gputrace::inspect {

// The kernel shows only the stack pointer and the instruction pointer of a thread that waits.
using Registers = std::array<std::optional<uint64_t>, kInstructionPointer + 1>;

// A thread's stack from `start` up, as it was at one moment.
struct StackCopy {
  static StackCopy Of(Memory& memory, Address stack_pointer);

  std::optional<uint64_t> Word(Address address) const;

  Address start = 0;
  std::string bytes;
};

class Unwinder {
 public:
  struct Frame {
    Address address = 0;  // Within its current instruction.
    Address lowest = 0;   // Of what on the stack shows that the frame is there.
  };

  explicit Unwinder(Remote& remote) : remote_(remote) {}

  // Innermost first. It stops at a frame that it cannot pass.
  std::vector<Frame> Unwind(Registers registers, const StackCopy& stack);

  // Returns the innermost link.
  uint32_t AddFrames(std::span<const Frame> frames, StackTable& table);

 private:
  struct Module {
    Library library;
    Address bias = 0;
    std::string copy;  // Of one that has no file.
    ElfFile elf;
    std::unique_ptr<Dwarf_CFI, int (*)(Dwarf_CFI*)> tables = {nullptr, dwarf_cfi_end};
  };

  Module* ModuleAt(Address address);
  void Load(const MappedRange& first, Module& module);
  bool Step(Address address, Registers& registers, const StackCopy& stack, bool& interrupted);
  std::string CodeAt(Address address, size_t size);
  // Each processor's own. Finds on the stack what this frame needs and the kernel does not show of
  // a waiting thread. True if that took it to an outer frame, whose `registers` they then are.
  bool Guess(Module& module, Dwarf_Frame* rules, Address address, Registers& registers,
             const StackCopy& stack);

  // Variables of a size that is known only at run time may take so much.
  static constexpr uint64_t kMostStackSearched = 16 << 10;

  Remote& remote_;
  std::map<Address, Module> modules_;
};

}  // namespace gputrace::inspect
