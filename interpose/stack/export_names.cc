#include "interpose/stack/export_names.h"

#include "interpose/loader/dynamic_symbols.h"
#include "interpose/stack/libraries.h"
#include "interpose/system/kernel.h"
#include "trace_format/records/heap.h"

namespace gputrace::interpose {
namespace {

// The search is linear, and this keeps it to microseconds. Larger libraries are not built on the
// fly.
constexpr size_t kMostSymbols = 8192;

}  // namespace

bool MayVanish(const Module& module) {
  const std::string_view path = module.path;
  return path.starts_with('/') && !path.starts_with("/usr/") && !path.starts_with("/lib") &&
         path.find("-packages/") == std::string_view::npos;
}

void RecordExportAt(Recording& recording, const Module& module, uintptr_t address) {
  const link_map map = {.l_addr = module.bias,
                        .l_ld = reinterpret_cast<ElfW(Dyn)*>(module.dynamic)};
  if (!Readable(module.dynamic)) return;
  const DynamicSymbols symbols(map);
  for (const auto& symbol : symbols.All(kMostSymbols)) {
    if (address - module.bias - symbol.st_value < symbol.st_size && symbol.st_shndx != SHN_UNDEF &&
        ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) {
      recording.Write(format::Export{ModuleId(recording, module), symbol.st_value, symbol.st_size,
                                     symbols.NameOf(symbol)});
      return;
    }
  }
}

}  // namespace gputrace::interpose
