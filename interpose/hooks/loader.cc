// dlsym and dlclose. glibc finds RUNPATH and the scope by who called dlopen, so that is only
// watched in passing, and only by a library that was injected.
#include <dlfcn.h>

#include "interpose/arch/trampolines.h"
#include "interpose/hooks/hook.h"
#include "interpose/hooks/wrapped.h"
#include "interpose/loader/dynamic_symbols.h"
#include "interpose/loader/link_maps.h"
#include "interpose/loader/modules.h"
#include "interpose/loader/redirect.h"
#include "interpose/stack/libraries.h"

namespace gputrace::interpose {
namespace {

constinit Hook<void*(void*, const char*)> real_dlsym("dlsym", kNoResource, kNoSyscall);
constinit Hook<void*(const char*, int)> real_dlopen("dlopen", kNoResource, kNoSyscall);

// A look-up takes the loader's lock. It also clears dlerror, as the call that follows would.
void AwaitLoader() { real_dlsym(RTLD_DEFAULT, "malloc"); }

void NoticeLibraries() {
  if (Recording recording; recording) {
    ScanModules();
    RecordNewLibraries(recording);
  }
}

void* WrappingDlsym(void* handle, const char* name) {
  void* real = real_dlsym(handle, name);
  const ErrnoKept errno_kept;
  return real == nullptr ? nullptr : FindWrapped(name)->Wrap(real);
}

// Their hooks keep the program from harm, also when ctypes takes them from libc itself.
bool Protects(std::string_view name) { return name == "mlockall" || name == "prctl"; }

void* ProtectingDlsym(void* handle, const char* name) {
  void* real = real_dlsym(handle, name);
  const ErrnoKept errno_kept;
  return real != nullptr && real == FindNext(name) ? DynamicSymbols(OwnLinkMap()).Find(name) : real;
}

}  // namespace

// What RTLD_NEXT and RTLD_DEFAULT find depends on the caller, so those go to glibc as they came.
// RTLD_DEFAULT is wrapped only if the global scope, which every caller searches first, has the
// name.
extern "C" void* gputrace_route_dlsym(void* handle, const char* name) {
  if (attachable && LoadedLate()) RedirectNew(AwaitLoader);
  NoticeLibraries();
  const ErrnoKept errno_kept;
  if (handle != RTLD_NEXT && handle != RTLD_DEFAULT && Protects(name) && MayBeTraced()) {
    return reinterpret_cast<void*>(ProtectingDlsym);
  }
  const bool wraps = handle != RTLD_NEXT && FindWrapped(name) != nullptr && MayBeTraced() &&
                     (handle != RTLD_DEFAULT || real_dlsym(handle, name) != nullptr);
  return reinterpret_cast<void*>(wraps ? WrappingDlsym : real_dlsym.real());
}

extern "C" void* gputrace_route_dlopen(const uintptr_t* return_slot) {
  if (attachable) {
    RedirectNew(AwaitLoader);
    ExpectLoad(return_slot);
  }
  return reinterpret_cast<void*>(real_dlopen.real());
}

HOOK_EVEN_DORMANT(int, dlclose, (void* handle)) {
  if (!MayBeTraced()) return real_dlclose(handle);
  NoticeLibraries();
  const int result = [&] {
    const Unloading unloading;
    return real_dlclose(handle);
  }();
  const ErrnoKept errno_kept;
  RescanModules();
  ForgetUnloadedPython();
  return result;
}

}  // namespace gputrace::interpose
