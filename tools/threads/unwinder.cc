#include "tools/threads/unwinder.h"

#include <dwarf.h>
#include <gelf.h>

#include <algorithm>
#include <ranges>

#include "spdlog/fmt/fmt.h"
#include "tools/threads/frame_rules.h"

namespace gputrace::inspect {
namespace {

constexpr uint64_t kMostStackCopied = 256 << 10;
constexpr size_t kDeepestNativeStack = 256;

// The few operations that compilers and glibc use for frames.
std::optional<uint64_t> Evaluate(std::span<const Dwarf_Op> operations, const Registers& registers,
                                 const StackCopy& stack, std::optional<uint64_t> cfa) {
  std::optional<uint64_t> value;
  const auto plus = [](std::optional<uint64_t> base, uint64_t offset) {
    return base ? std::optional(*base + offset) : std::nullopt;
  };
  const auto in = [&](uint64_t number) {
    return number < registers.size() ? registers[number] : std::nullopt;
  };
  for (const Dwarf_Op& op : operations) {
    if (op.atom == DW_OP_call_frame_cfa) {
      value = cfa;
    } else if (op.atom == DW_OP_bregx) {
      value = plus(in(op.number), op.number2);
    } else if (op.atom >= DW_OP_breg0 && op.atom <= DW_OP_breg31) {
      value = plus(in(op.atom - DW_OP_breg0), op.number);
    } else if (op.atom == DW_OP_plus_uconst) {
      value = plus(value, op.number);
    } else if (op.atom == DW_OP_deref && value) {
      value = stack.Word(*value);
    } else if (op.atom != DW_OP_stack_value) {
      return std::nullopt;
    }
  }
  return value;
}

// What the register held in the caller.
std::optional<uint64_t> Restored(Dwarf_Frame* rules, size_t number, const Registers& registers,
                                 const StackCopy& stack, uint64_t cfa) {
  std::array<Dwarf_Op, 3> room = {};
  Dwarf_Op* operations = nullptr;
  size_t count = 0;
  if (dwarf_frame_register(rules, static_cast<int>(number), room.data(), &operations, &count) != 0)
    return std::nullopt;
  // One that a function does not mention is as it was, and the outermost has no return address.
  const bool undefined = operations != nullptr || kReturnColumn == kInstructionPointer;
  if (count == 0) return number == kReturnColumn && undefined ? std::nullopt : registers[number];
  if (operations[0].atom == DW_OP_regx)
    return operations[0].number < registers.size() ? registers[operations[0].number] : std::nullopt;
  const auto value = Evaluate({operations, count}, registers, stack, cfa);
  return !value || operations[count - 1].atom == DW_OP_stack_value ? value : stack.Word(*value);
}

}  // namespace

StackCopy StackCopy::Of(Memory& memory, Address stack_pointer) {
  const uint64_t size =
      std::min(memory.RegionOf(stack_pointer).end - stack_pointer, kMostStackCopied);
  StackCopy copy = {stack_pointer, std::string(size, '\0')};
  if (!memory.CopyFresh(stack_pointer, copy.bytes)) copy.bytes.clear();
  return copy;
}

std::optional<uint64_t> StackCopy::Word(Address address) const {
  if (address < start || bytes.size() < kWord || address - start > bytes.size() - kWord)
    return std::nullopt;
  uint64_t word = 0;
  std::memcpy(&word, &bytes[address - start], kWord);
  return word;
}

// A file that has been replaced since it was mapped has other headers.
void Unwinder::Load(const MappedRange& first, Module& module) {
  module.library.path = first.path;
  module.bias = first.start;
  module.copy.resize(first.inode == 0 ? first.end - first.start : kPage);
  remote_.target().memory->Read(first.start, module.copy);
  if (first.inode == 0) {
    elf_version(EV_CURRENT);
    module.elf.reset(elf_memory(module.copy.data(), module.copy.size()));
  } else if (auto file = OpenElfFile(fmt::format("/proc/{}/root{}", remote_.pid(), first.path), {});
             file.ok()) {
    size_t size = 0;
    const char* bytes = elf_rawfile(file->get(), &size);
    if (module.copy.starts_with(std::string_view(bytes, std::min(size, kPage / 4))))
      module.elf = *std::move(file);
  }
  if (module.elf == nullptr) return;
  GElf_Phdr header = {};
  for (int i = 0; gelf_getphdr(module.elf.get(), i, &header) != nullptr; ++i) {
    if (header.p_type != PT_LOAD) continue;
    module.bias = first.start - (header.p_vaddr - header.p_offset);
    break;
  }
  module.library.build_id = BuildIdOf(module.elf.get());
  module.tables.reset(dwarf_getcfi_elf(module.elf.get()));
}

Unwinder::Module* Unwinder::ModuleAt(Address address) {
  const std::vector<MappedRange>& ranges = remote_.target().ranges;
  const auto holding = [&](Address at) {
    const auto range = std::ranges::upper_bound(ranges, at, {}, &MappedRange::end);
    return range != ranges.end() && range->Holds(at) ? range : ranges.end();
  };
  auto range = holding(address);
  if (range == ranges.end() || !range->access.ends_with("xp") ||
      (range->inode == 0 && range->path != "[vdso]")) {
    return nullptr;
  }
  const std::string& path = range->path;
  while (range != ranges.begin() && (range->offset != 0 || range->path != path)) --range;
  if (range->path != path) return nullptr;
  const auto [entry, added] = modules_.try_emplace(range->start);
  if (added) {
    Load(*range, entry->second);
    const auto python = holding(remote_.target().symbols.type_type);
    entry->second.library.interpreter = python != ranges.end() && python->path == path;
  }
  return &entry->second;
}

std::string Unwinder::CodeAt(Address address, size_t size) {
  std::string code(size, '\0');
  remote_.memory().Copy(address, code);
  return code;
}

bool Unwinder::Step(Address address, Registers& registers, const StackCopy& stack,
                    bool& interrupted) {
  const Address stack_pointer = registers[kStackPointer].value_or(0);
  if (!kBareSignalReturn.empty() &&
      CodeAt(*registers[kInstructionPointer], kBareSignalReturn.size()) == kBareSignalReturn) {
    for (size_t number = 0; number < registers.size(); ++number)
      registers[number] = stack.Word(stack_pointer + kRegistersInSignalFrame + number * kWord);
    return interrupted = true;
  }
  Module* module = ModuleAt(address);
  if (module == nullptr) return false;
  const Rules rules = RulesAt(module->tables.get(), address - module->bias);
  Dwarf_Op* operations = nullptr;
  size_t count = 0;
  if (rules == nullptr || dwarf_frame_cfa(rules.get(), &operations, &count) != 0) return false;
  // Only a function that has made no call can do without a frame.
  const Address least = stack_pointer + (interrupted ? 0 : 1);
  dwarf_frame_info(rules.get(), nullptr, nullptr, &interrupted);
  if (!registers[kFramePointer] && Guess(*module, rules.get(), address, registers, stack))
    return true;
  const auto cfa = Evaluate({operations, count}, registers, stack, std::nullopt);
  if (!cfa || *cfa < least) return false;
  Registers caller;
  for (size_t number = 0; number <= kReturnColumn; ++number)
    caller[number] = Restored(rules.get(), number, registers, stack, *cfa);
  caller[kInstructionPointer] = Unsigned(std::exchange(caller[kReturnColumn], {}).value_or(0));
  caller[kStackPointer] = cfa;
  registers = caller;
  return true;
}

std::vector<Unwinder::Frame> Unwinder::Unwind(Registers registers, const StackCopy& stack) {
  std::vector<Frame> frames;
  for (bool interrupted = true; frames.size() < kDeepestNativeStack;) {
    const Address at = registers[kInstructionPointer].value_or(0);
    if (at < kPage) break;
    // A call that never returns can be its function's last instruction.
    frames.push_back({interrupted ? at : at - 1,
                      registers[kStackPointer].value_or(0) - (frames.empty() ? 0 : kWord)});
    if (!Step(frames.back().address, registers, stack, interrupted)) break;
  }
  return frames;
}

uint32_t Unwinder::AddFrames(std::span<const Frame> frames, StackTable& table) {
  uint32_t link = 0;
  for (const Frame& frame : std::views::reverse(frames)) {
    const Module* module = ModuleAt(frame.address);
    // As in a trace, where a hook is no part of the program.
    if (module != nullptr && module->library.path.ends_with("/libgputrace.so")) continue;
    link = table.native_frames.Add({link, module ? table.libraries.Add(module->library) : 0,
                                    frame.address - (module ? module->bias : 0)});
  }
  return link;
}

}  // namespace gputrace::inspect
