#include "interpose/stack/eh_frame.h"

#include "interpose/arch/registers.h"
#include "interpose/stack/cfi_program.h"
#include "interpose/stack/dwarf_reader.h"

namespace gputrace::interpose {
namespace {

// Hands out the parts of a module that exist.
class Image {
 public:
  explicit Image(const UnwindTables& tables) : tables_(tables) {}

  uintptr_t start() const { return reinterpret_cast<uintptr_t>(tables_.image.data()); }

  DwarfReader At(uintptr_t address, uint64_t size) {
    const size_t offset = address - start();
    if (offset > tables_.image.size() || size > tables_.image.size() - offset || size == 0) {
      return {};
    }
    const uintptr_t last_page = (address + size - 1) / kLeastPageSize;
    if (tables_.readable != nullptr && (address / kLeastPageSize != page_ || last_page != page_)) {
      if (!tables_.readable(address, size)) return {};
      page_ = last_page;
    }
    return DwarfReader(tables_.image.subspan(offset, size));
  }

  // The body of a CIE or FDE, which follows its length.
  DwarfReader RecordAt(uintptr_t address) {
    constexpr uint64_t kLongLength = 0xffffffff;
    const uint64_t length = At(address, 4).Fixed(4);
    if (length != kLongLength) return At(address + 4, length);
    return At(address + 12, At(address + 4, 8).Fixed(8));
  }

 private:
  const UnwindTables& tables_;
  uintptr_t page_ = 0;  // The last one found readable.
};

// The FDE of the last function that starts at or before `address`, or 0. The header is
//
//   version | encodings of the next three | .eh_frame | count | count x (function, FDE), sorted
[[gnu::noinline]] uintptr_t FindFde(Image& image, uintptr_t header, uintptr_t address) {
  DwarfReader reader = image.At(header, 4);
  if (reader.Byte() != 1) return 0;
  const uintptr_t count_field = header + 4 + DwarfReader::SizeOf(reader.Byte());
  const uint8_t count_encoding = reader.Byte();
  const uint8_t entry_encoding = reader.Byte();
  const size_t count_size = DwarfReader::SizeOf(count_encoding);
  const size_t entry_size = 2 * DwarfReader::SizeOf(entry_encoding);

  uintptr_t fde = 0;
  uint64_t low = 0;
  uint64_t high = image.At(count_field, count_size).Number(count_encoding);
  while (low < high) {
    const uint64_t middle = low + (high - low) / 2;
    reader = image.At(count_field + count_size + middle * entry_size, entry_size);
    if (reader.Pointer(entry_encoding, header) <= address) {
      fde = reader.Pointer(entry_encoding, header);
      low = middle + 1;
    } else {
      high = middle;
    }
    if (!reader.ok()) return 0;
  }
  return fde;
}

enum class CieKind { kMalformed, kPlain, kAugmented, kSignalFrame };

// Fills in the part of `program` that functions share.
[[gnu::noinline]] CieKind ParseCie(DwarfReader cie, CfiProgram& program) {
  if (cie.Fixed(4) != 0) return CieKind::kMalformed;
  const uint8_t version = cie.Byte();
  if (version != 1 && version != 3) return CieKind::kMalformed;
  DwarfReader letters = cie;
  while (cie.Byte() != 0) continue;
  program.code_alignment = cie.Uleb();
  program.data_alignment = cie.Sleb();
  if ((version == 1 ? cie.Byte() : cie.Uleb()) != kDwarfReturn) return CieKind::kMalformed;

  CieKind kind = CieKind::kPlain;
  if (const uint8_t first = letters.Byte(); first != 0) {
    if (first != 'z') return CieKind::kMalformed;
    kind = CieKind::kAugmented;
    DwarfReader data = cie.Take(cie.Uleb());
    while (const uint8_t letter = letters.Byte()) {
      if (letter == 'R') {
        program.pointer_encoding = data.Byte();
      } else if (letter == 'P') {
        data.Number(data.Byte());
      } else if (letter == 'L') {
        data.Byte();
      } else if (letter == 'S') {
        kind = CieKind::kSignalFrame;
      } else if (letter != 'B' && letter != 'G') {  // Arm's second key, and its tagged stacks.
        return CieKind::kMalformed;
      }
    }
    if (!data.ok()) return CieKind::kMalformed;
  }
  program.initial_instructions = cie;
  return kind;
}

}  // namespace

FrameRule FindFrameRule(const UnwindTables& tables, uintptr_t address) {
  Image image(tables);
  DwarfReader fde = image.RecordAt(FindFde(image, image.start() + tables.header_offset, address));
  const uintptr_t cie_field = fde.position();
  const uint64_t cie_distance = fde.Fixed(4);
  if (cie_distance == 0) return {};

  CfiProgram program;
  const CieKind kind = ParseCie(image.RecordAt(cie_field - cie_distance), program);
  if (kind == CieKind::kMalformed) return {};
  program.start = fde.Pointer(program.pointer_encoding);
  const uint64_t size = fde.Number(program.pointer_encoding);
  if (kind != CieKind::kPlain) fde.Take(fde.Uleb());
  if (!fde.ok() || address < program.start || address - program.start >= size) return {};
  if (kind == CieKind::kSignalFrame) return {.cfa = FrameRule::Cfa::kSignalFrame};
  program.instructions = fde;
  return RunCfiProgram(program, address);
}

}  // namespace gputrace::interpose
