// Modules, libraries and launches. Code is never read, and every kernel does nothing.
#include "tests/simulator/driver/streams.h"
#include "tests/simulator/node/kernel.h"

struct CUfunc_st {};
struct CUkern_st {};

namespace gpusim {
namespace {

CUfunc_st the_function;
CUkern_st the_kernel;

CUresult LoadModule(CUmodule* module) {
  return AdoptCost(Kind::kModule, module, CurrentContext(), CurrentContext()->card, kModules,
                   NumberSetting("GPUSIM_MODULE_COST", 0));
}

// A library belongs to no context. Its cost falls on the current one's card, if there is one.
CUresult LoadLibrary(CUlibrary* library) {
  const CUcontext context = CurrentContext();
  return AdoptCost(Kind::kLibrary, library, nullptr, context ? context->card : 0, kModules,
                   context ? NumberSetting("GPUSIM_MODULE_COST", 0) : 0);
}

CUresult Readable(const char* path) {
  return File(path, O_RDONLY).fd() < 0 ? CUDA_ERROR_FILE_NOT_FOUND : CUDA_SUCCESS;
}

CUresult Launch(CUfunction function, CUstream stream) {
  GPUSIM_TRY(ResolveStream(stream));
  return function ? Enqueue(stream, {}) : CUDA_ERROR_INVALID_HANDLE;
}

}  // namespace

extern "C" {

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  GPUSIM_ENTER(kContext);
  GPUSIM_TRY(Readable(path));
  return LoadModule(module);
}

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  GPUSIM_ENTER(kContext);
  return LoadModule(module);
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void*, unsigned, CUjit_option*, void**) {
  GPUSIM_ENTER(kContext);
  return LoadModule(module);
}

CUresult cuModuleLoadFatBinary(CUmodule* module, const void*) {
  GPUSIM_ENTER(kContext);
  return LoadModule(module);
}

CUresult cuModuleUnload(CUmodule module) {
  GPUSIM_ENTER(kInit);
  return Release(Kind::kModule, module);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char*) {
  GPUSIM_ENTER(kInit);
  *function = &the_function;
  return Validate(Kind::kModule, module);
}

// Those of a kernel that uses next to nothing.
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  GPUSIM_ENTER(kInit);
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024
           : attribute == CU_FUNC_ATTRIBUTE_NUM_REGS            ? 32
                                                                : 0;
  return function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute, int) {
  GPUSIM_ENTER(kInit);
  return function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache) {
  GPUSIM_ENTER(kInit);
  return function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode* mode) {
  GPUSIM_ENTER(kInit);
  *mode = CU_MODULE_LAZY_LOADING;
  return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary* library, const void*, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  GPUSIM_ENTER(kInit);
  return LoadLibrary(library);
}

CUresult cuLibraryLoadFromFile(CUlibrary* library, const char* path, CUjit_option*, void**,
                               unsigned, CUlibraryOption*, void**, unsigned) {
  GPUSIM_ENTER(kInit);
  GPUSIM_TRY(Readable(path));
  return LoadLibrary(library);
}

CUresult cuLibraryUnload(CUlibrary library) {
  GPUSIM_ENTER(kInit);
  return Release(Kind::kLibrary, library);
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char*) {
  GPUSIM_ENTER(kInit);
  *kernel = &the_kernel;
  return Validate(Kind::kLibrary, library);
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel) {
  GPUSIM_ENTER(kContext);
  *function = &the_function;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void**, void**) {
  GPUSIM_ENTER(kInit);
  return Launch(function, stream);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned,
                                   unsigned, unsigned, unsigned, CUstream stream, void**) {
  GPUSIM_ENTER(kInit);
  return Launch(function, stream);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void**, void**) {
  GPUSIM_ENTER(kInit);
  return Launch(function, config->hStream);
}

}  // extern "C"
}  // namespace gpusim
