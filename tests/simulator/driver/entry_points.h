// Every function that the driver implements, with the version from which it has this signature.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

// Older signatures that cuda.h hides.
#undef cuDeviceGetUuid
#undef cuGetProcAddress
extern "C" {
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device);
CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags);
CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device);
CUresult cuCtxCreate_v3(CUcontext* context, CUexecAffinityParam* affinities, int count,
                        unsigned flags, CUdevice device);
}

// PLAIN(name, version): the symbol is what cuda.h makes of the name.
// VARIANT(name, version, symbol): another signature for the same name.
// ORDERED(name, version, per-thread symbol, parameter count): uses a stream, so it has two forms.
#define GPUSIM_ENTRY_POINTS(PLAIN, VARIANT, ORDERED)                           \
  PLAIN(cuInit, 2000)                                                          \
  PLAIN(cuDriverGetVersion, 2020)                                              \
  PLAIN(cuGetErrorName, 6000)                                                  \
  PLAIN(cuGetErrorString, 6000)                                                \
  PLAIN(cuGetExportTable, 3000)                                                \
  PLAIN(cuGetProcAddress, 11030)                                               \
  PLAIN(cuDeviceGet, 2000)                                                     \
  PLAIN(cuDeviceGetCount, 2000)                                                \
  PLAIN(cuDeviceGetName, 2000)                                                 \
  PLAIN(cuDeviceGetUuid, 9020)                                                 \
  PLAIN(cuDeviceTotalMem, 3020)                                                \
  PLAIN(cuDeviceGetAttribute, 2000)                                            \
  PLAIN(cuDeviceGetPCIBusId, 4010)                                             \
  PLAIN(cuDeviceCanAccessPeer, 4000)                                           \
  PLAIN(cuDevicePrimaryCtxRetain, 7000)                                        \
  PLAIN(cuDevicePrimaryCtxRelease, 11000)                                      \
  PLAIN(cuDevicePrimaryCtxReset, 11000)                                        \
  PLAIN(cuDevicePrimaryCtxGetState, 7000)                                      \
  PLAIN(cuCtxCreate, 12050)                                                    \
  PLAIN(cuCtxDestroy, 4000)                                                    \
  PLAIN(cuCtxGetCurrent, 4000)                                                 \
  PLAIN(cuCtxSetCurrent, 4000)                                                 \
  PLAIN(cuCtxPushCurrent, 4000)                                                \
  PLAIN(cuCtxPopCurrent, 4000)                                                 \
  PLAIN(cuCtxGetDevice, 2000)                                                  \
  PLAIN(cuCtxSynchronize, 2000)                                                \
  PLAIN(cuCtxGetStreamPriorityRange, 5050)                                     \
  PLAIN(cuCtxEnablePeerAccess, 4000)                                           \
  PLAIN(cuMemGetInfo, 3020)                                                    \
  PLAIN(cuMemAlloc, 3020)                                                      \
  PLAIN(cuMemAllocPitch, 3020)                                                 \
  PLAIN(cuMemAllocManaged, 6000)                                               \
  PLAIN(cuMemFree, 3020)                                                       \
  PLAIN(cuMemGetAddressRange, 3020)                                            \
  PLAIN(cuPointerGetAttribute, 4000)                                           \
  PLAIN(cuMemAllocHost, 3020)                                                  \
  PLAIN(cuMemHostAlloc, 2020)                                                  \
  PLAIN(cuMemFreeHost, 2000)                                                   \
  PLAIN(cuMemHostRegister, 6050)                                               \
  PLAIN(cuMemHostUnregister, 4000)                                             \
  PLAIN(cuMemHostGetDevicePointer, 3020)                                       \
  PLAIN(cuArrayCreate, 3020)                                                   \
  PLAIN(cuArray3DCreate, 3020)                                                 \
  PLAIN(cuArrayDestroy, 2000)                                                  \
  PLAIN(cuMipmappedArrayCreate, 5000)                                          \
  PLAIN(cuMipmappedArrayDestroy, 5000)                                         \
  PLAIN(cuDeviceGetDefaultMemPool, 11020)                                      \
  PLAIN(cuDeviceGetMemPool, 11020)                                             \
  PLAIN(cuDeviceSetMemPool, 11020)                                             \
  PLAIN(cuMemPoolCreate, 11020)                                                \
  PLAIN(cuMemPoolDestroy, 11020)                                               \
  PLAIN(cuMemPoolGetAttribute, 11020)                                          \
  PLAIN(cuMemPoolSetAttribute, 11020)                                          \
  PLAIN(cuMemPoolSetAccess, 11020)                                             \
  PLAIN(cuMemPoolTrimTo, 11020)                                                \
  PLAIN(cuMemGetAllocationGranularity, 10020)                                  \
  PLAIN(cuMemAddressReserve, 10020)                                            \
  PLAIN(cuMemAddressFree, 10020)                                               \
  PLAIN(cuMemCreate, 10020)                                                    \
  PLAIN(cuMemRelease, 10020)                                                   \
  PLAIN(cuMemMap, 10020)                                                       \
  PLAIN(cuMemUnmap, 10020)                                                     \
  PLAIN(cuMemSetAccess, 10020)                                                 \
  PLAIN(cuMemRetainAllocationHandle, 11000)                                    \
  PLAIN(cuMemGetAllocationPropertiesFromHandle, 10020)                         \
  PLAIN(cuMemExportToShareableHandle, 10020)                                   \
  PLAIN(cuMemImportFromShareableHandle, 10020)                                 \
  PLAIN(cuIpcGetMemHandle, 4010)                                               \
  PLAIN(cuIpcOpenMemHandle, 11000)                                             \
  PLAIN(cuIpcCloseMemHandle, 4010)                                             \
  PLAIN(cuIpcGetEventHandle, 4010)                                             \
  PLAIN(cuIpcOpenEventHandle, 4010)                                            \
  PLAIN(cuStreamCreate, 2000)                                                  \
  PLAIN(cuStreamCreateWithPriority, 5050)                                      \
  PLAIN(cuStreamDestroy, 4000)                                                 \
  PLAIN(cuEventCreate, 2000)                                                   \
  PLAIN(cuEventDestroy, 4000)                                                  \
  PLAIN(cuEventQuery, 2000)                                                    \
  PLAIN(cuEventSynchronize, 2000)                                              \
  PLAIN(cuEventElapsedTime, 12080)                                             \
  PLAIN(cuThreadExchangeStreamCaptureMode, 10010)                              \
  PLAIN(cuGraphCreate, 10000)                                                  \
  PLAIN(cuGraphDestroy, 10000)                                                 \
  PLAIN(cuGraphGetNodes, 10000)                                                \
  PLAIN(cuGraphInstantiateWithFlags, 11040)                                    \
  PLAIN(cuGraphExecDestroy, 10000)                                             \
  PLAIN(cuModuleLoad, 2000)                                                    \
  PLAIN(cuModuleLoadData, 2000)                                                \
  PLAIN(cuModuleLoadDataEx, 2010)                                              \
  PLAIN(cuModuleLoadFatBinary, 2000)                                           \
  PLAIN(cuModuleUnload, 2000)                                                  \
  PLAIN(cuModuleGetFunction, 2000)                                             \
  PLAIN(cuModuleGetLoadingMode, 11070)                                         \
  PLAIN(cuFuncGetAttribute, 2020)                                              \
  PLAIN(cuFuncSetAttribute, 9000)                                              \
  PLAIN(cuFuncSetCacheConfig, 3000)                                            \
  PLAIN(cuLibraryLoadData, 12000)                                              \
  PLAIN(cuLibraryLoadFromFile, 12000)                                          \
  PLAIN(cuLibraryUnload, 12000)                                                \
  PLAIN(cuLibraryGetKernel, 12000)                                             \
  PLAIN(cuKernelGetFunction, 12000)                                            \
  VARIANT(cuGetProcAddress, 12000, cuGetProcAddress_v2)                        \
  VARIANT(cuDeviceGetUuid, 11040, cuDeviceGetUuid_v2)                          \
  VARIANT(cuCtxCreate, 3020, cuCtxCreate_v2)                                   \
  VARIANT(cuCtxCreate, 11040, cuCtxCreate_v3)                                  \
  VARIANT(cuCtxGetDevice, 13000, cuCtxGetDevice_v2)                            \
  VARIANT(cuCtxSynchronize, 13000, cuCtxSynchronize_v2)                        \
  ORDERED(cuMemAllocAsync, 11020, cuMemAllocAsync_ptsz, 3)                     \
  ORDERED(cuMemAllocFromPoolAsync, 11020, cuMemAllocFromPoolAsync_ptsz, 4)     \
  ORDERED(cuMemFreeAsync, 11020, cuMemFreeAsync_ptsz, 2)                       \
  ORDERED(cuMemcpy, 4000, cuMemcpy_ptds, 3)                                    \
  ORDERED(cuMemcpyAsync, 4000, cuMemcpyAsync_ptsz, 4)                          \
  ORDERED(cuMemcpyHtoD, 3020, cuMemcpyHtoD_v2_ptds, 3)                         \
  ORDERED(cuMemcpyDtoH, 3020, cuMemcpyDtoH_v2_ptds, 3)                         \
  ORDERED(cuMemsetD8, 3020, cuMemsetD8_v2_ptds, 3)                             \
  ORDERED(cuMemsetD8Async, 3020, cuMemsetD8Async_ptsz, 4)                      \
  ORDERED(cuMemsetD32Async, 3020, cuMemsetD32Async_ptsz, 4)                    \
  ORDERED(cuStreamQuery, 2000, cuStreamQuery_ptsz, 1)                          \
  ORDERED(cuStreamSynchronize, 2000, cuStreamSynchronize_ptsz, 1)              \
  ORDERED(cuStreamGetPriority, 5050, cuStreamGetPriority_ptsz, 2)              \
  ORDERED(cuStreamGetCtx, 9020, cuStreamGetCtx_ptsz, 2)                        \
  ORDERED(cuStreamGetDevice, 12080, cuStreamGetDevice_ptsz, 2)                 \
  ORDERED(cuStreamWaitEvent, 3020, cuStreamWaitEvent_ptsz, 3)                  \
  ORDERED(cuStreamWaitValue32, 11070, cuStreamWaitValue32_v2_ptsz, 4)          \
  ORDERED(cuStreamWriteValue32, 11070, cuStreamWriteValue32_v2_ptsz, 4)        \
  ORDERED(cuStreamAddCallback, 5000, cuStreamAddCallback_ptsz, 4)              \
  ORDERED(cuEventRecord, 2000, cuEventRecord_ptsz, 2)                          \
  ORDERED(cuEventRecordWithFlags, 11010, cuEventRecordWithFlags_ptsz, 3)       \
  ORDERED(cuStreamBeginCapture, 10010, cuStreamBeginCapture_v2_ptsz, 2)        \
  ORDERED(cuStreamEndCapture, 10000, cuStreamEndCapture_ptsz, 2)               \
  ORDERED(cuStreamIsCapturing, 10000, cuStreamIsCapturing_ptsz, 2)             \
  ORDERED(cuStreamGetCaptureInfo, 12030, cuStreamGetCaptureInfo_v3_ptsz, 7)    \
  ORDERED(cuGraphLaunch, 10000, cuGraphLaunch_ptsz, 2)                         \
  ORDERED(cuLaunchKernel, 4000, cuLaunchKernel_ptsz, 11)                       \
  ORDERED(cuLaunchKernelEx, 11060, cuLaunchKernelEx_ptsz, 4)                   \
  ORDERED(cuLaunchCooperativeKernel, 9000, cuLaunchCooperativeKernel_ptsz, 10) \
  ORDERED(cuLaunchHostFunc, 10000, cuLaunchHostFunc_ptsz, 3)
