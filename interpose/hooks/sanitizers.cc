// A shared AddressSanitizer refuses to start unless dl_iterate_phdr lists it first, lest a library
// ahead of it take calls that it must see. The hooks pass every call on, so while the program
// starts up this library is listed last. Unlike an option, that leaves the user's own options
// alone, and the check in force for other libraries.
#include <link.h>

#include <algorithm>

#include "interpose/hooks/hook.h"
#include "interpose/loader/link_maps.h"

namespace gputrace::interpose {
namespace {

using ModuleVisitor = int (*)(dl_phdr_info*, size_t, void*);

std::atomic<bool> past_sanitizer_start;

// That of a library after this one has run by now.
[[gnu::constructor]] void EndSanitizerStart() { past_sanitizer_start.store(true); }

struct OwnEntryLast {
  static int Visit(dl_phdr_info* module, size_t size, void* self) {
    auto& order = *static_cast<OwnEntryLast*>(self);
    if (module->dlpi_addr != OwnLinkMap().l_addr) return order.visit(module, size, order.data);
    memcpy(&order.own, module, order.own_size = std::min(size, sizeof order.own));
    return 0;
  }

  ModuleVisitor visit;
  void* data;
  dl_phdr_info own = {};
  size_t own_size = 0;
};

}  // namespace

// An unwinder calls this, in places where no order to attach should be obeyed.
HOOK_EVEN_DORMANT(int, dl_iterate_phdr, (ModuleVisitor visit, void* data)) {
  if (past_sanitizer_start.load(std::memory_order_relaxed) || FindNext("__asan_init") == nullptr) {
    return real_dl_iterate_phdr.real()(visit, data);
  }
  OwnEntryLast order = {visit, data};
  const int result = real_dl_iterate_phdr.real()(OwnEntryLast::Visit, &order);
  return result != 0 || order.own_size == 0 ? result : visit(&order.own, order.own_size, data);
}

}  // namespace gputrace::interpose
