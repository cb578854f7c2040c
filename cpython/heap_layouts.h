// Where each CPython version keeps its interpreters, types, containers and variables: what a reader
// of the whole heap needs beyond layouts.h. The same test checks these against the headers.
#pragma once

#include <cstdint>

#include "cpython/layouts.h"

namespace gputrace {

// Bytes from the end of PyObject's header, which is longer without the GIL.
enum class BodyOffset : uint16_t {};

// The same in every version.
namespace python_body {
inline constexpr BodyOffset kTypeName{8};
inline constexpr BodyOffset kTypeBasicSize{16};
inline constexpr BodyOffset kTypeItemSize{24};
inline constexpr BodyOffset kTypeFlags{152};
inline constexpr BodyOffset kTypeWeakListOffset{192};
inline constexpr BodyOffset kTypeMembers{224};
inline constexpr BodyOffset kTypeBase{240};
inline constexpr BodyOffset kTypeDict{248};
inline constexpr BodyOffset kTypeDictOffset{272};
inline constexpr BodyOffset kTypeBases{320};
inline constexpr BodyOffset kTypeOrder{328};  // tp_mro
inline constexpr BodyOffset kTypeSubclasses{344};
inline constexpr BodyOffset kListItems{8};
inline constexpr BodyOffset kListAllocated{16};
inline constexpr BodyOffset kDictUsed{0};
inline constexpr BodyOffset kDictKeys{16};
inline constexpr BodyOffset kDictValues{24};
inline constexpr BodyOffset kSetUsed{8};
inline constexpr BodyOffset kSetMask{16};
inline constexpr BodyOffset kSetTable{24};
inline constexpr BodyOffset kCellContents{0};
inline constexpr BodyOffset kIntDigits{8};
inline constexpr BodyOffset kByteArrayAllocated{8};
inline constexpr BodyOffset kByteArrayBytes{16};
inline constexpr BodyOffset kMemoryViewLength{56};
// Of a frame object, since 3.11.
inline constexpr BodyOffset kFrameObjectBack{0};
inline constexpr BodyOffset kFrameObjectFrame{8};

inline constexpr BodyOffset kMethodDefinition{0};  // Of a built-in method. It begins with its name.
inline constexpr BodyOffset kMethodSelf{8};
inline constexpr BodyOffset kExceptionArguments{8};
// Then its context, and its cause. Since 3.11 its notes lie before them.
inline constexpr BodyOffset kExceptionTraceback{16};
inline constexpr BodyOffset kTracebackNext{0};
inline constexpr BodyOffset kTracebackFrame{8};
inline constexpr BodyOffset kTracebackInstruction{16};

// No header has these. tests/inspect plants an object of each in every version.
inline constexpr BodyOffset kDequeFirstBlock{8};
inline constexpr BodyOffset kDequeFirstIndex{24};
inline constexpr BodyOffset kDequeBound{48};
inline constexpr BodyOffset kCacheLinkKey{24};  // functools.lru_cache
inline constexpr BodyOffset kCacheLinkResult{32};
inline constexpr BodyOffset kCacheDict{56};
inline constexpr BodyOffset kCacheFunction{72};
inline constexpr BodyOffset kCacheBound{80};
inline constexpr BodyOffset kArrayItems{8};  // array.array
inline constexpr BodyOffset kArrayAllocated{16};
inline constexpr BodyOffset kArrayDescription{24};
inline constexpr BodyOffset kRingItems{24};  // queue.SimpleQueue, since 3.13.
inline constexpr BodyOffset kRingCapacity{32};
inline constexpr BodyOffset kRingLength{40};
inline constexpr BodyOffset kDescriptor{0};  // The fd of a FileIO, a socket or an epoll.
inline constexpr BodyOffset kFileBits{4};
inline constexpr BodyOffset kLockState{0};  // A pointer to a semaphore, or the mutex itself.
inline constexpr BodyOffset kLockOwner{8};  // Of an RLock.
inline constexpr BodyOffset kMmapData{0};
inline constexpr BodyOffset kMmapSize{8};
}  // namespace python_body

inline constexpr uint32_t kDequeBlockLength = 64;  // Between a link to each neighbour.
inline constexpr uint8_t kFileClosesFd = 1 << 6;   // In kFileBits.
inline constexpr FieldOffset kArrayItemSize = 4;   // In kArrayDescription.

inline constexpr uint64_t kTypeInlineValues = 1 << 2;     // Since 3.13.
inline constexpr uint64_t kTypeManagedWeakList = 1 << 3;  // Since 3.12.
inline constexpr uint64_t kTypeManagedDict = 1 << 4;      // Since 3.11.
inline constexpr uint64_t kTypeOnHeap = 1 << 9;
inline constexpr uint64_t kTypeReady = 1 << 12;
inline constexpr uint64_t kTypeCollected = 1 << 14;
inline constexpr uint64_t kTypeOfInts = 1 << 24;
inline constexpr uint64_t kTypeOfStrs = 1 << 28;
inline constexpr uint64_t kTypeOfDicts = 1 << 29;
inline constexpr uint64_t kTypeOfTypes = uint64_t{1} << 31;

inline constexpr uint32_t kIntDigitBits = 30;
inline constexpr uint32_t kIntSignBits = 3;  // Below the count of digits, since 3.12.

// PyMemberDef
inline constexpr FieldOffset kMemberType = 8;
inline constexpr FieldOffset kMemberOffset = 16;
inline constexpr FieldOffset kMemberSize = 40;
inline constexpr int kMemberObject = 6;
inline constexpr int kMemberObjectOrError = 16;

inline constexpr uint8_t kFrameOwnedByFrameObject = 2;
inline constexpr FieldOffset kNextThread = 8;
// A thread's exc_info, whose first word is then a type and not the exception.
inline constexpr FieldOffset kExceptionStateBefore311 = 144;
inline constexpr FieldOffset kCollectorLinksSize = 16;  // PyGC_Head, before the object.
inline constexpr uint64_t kCollectorFlags = 3;          // In the low bits of those links.
inline constexpr uint32_t kCollectorLists = 4;          // Three generations, and gc.freeze()'s.
inline constexpr uint32_t kCollectorListsWithin = 160;  // Bytes of the collector's state.
// Without the GIL, a count of references has two parts.
inline constexpr FieldOffset kLocalReferences = 12;
inline constexpr FieldOffset kSharedReferences = 16;
inline constexpr uint32_t kSharedReferencesShift = 2;

// Since 3.13 each is the place in _Py_DebugOffsets that states the offset.
struct PythonRuntimeLayout {
  FieldOffset interpreters;  // The newest. The main one follows it.
  FieldOffset threads;
  FieldOffset modules;
  FieldOffset collector;  // In _PyRuntime in 3.8, and then in the interpreter.
  FieldOffset thread_id;
};

struct PythonDictLayout {
  FieldOffset entry_count;  // In the keys.
  FieldOffset indices;
  FieldOffset values = 0;    // In PyDictValues.
  int16_t managed_dict = 0;  // From an instance.
};

// Of the keys: a table's size up to 3.10, and then two logarithms and a kind.
inline constexpr FieldOffset kDictTableSize = 8;
inline constexpr FieldOffset kDictIndexBytes = 9;
inline constexpr FieldOffset kDictKind = 10;
inline constexpr FieldOffset kInlineValuesValid = 3;

struct PythonFunctionLayout {
  BodyOffset code;
  BodyOffset globals;
  BodyOffset defaults;
  BodyOffset keyword_defaults;
  BodyOffset closure;
  BodyOffset name;
};

struct PythonVariablesLayout {
  // In a code object.
  FieldOffset argument_count;
  FieldOffset stack_size;
  FieldOffset names;
  FieldOffset cell_names = kNoField;  // Up to 3.10, when `names` lacks these two.
  FieldOffset free_names = kNoField;
  // In a frame.
  FieldOffset globals;
  FieldOffset locals_dict;
  FieldOffset function = kNoField;
  FieldOffset slots;
  FieldOffset stack_top;  // A pointer, or from 3.10 to 3.13 a count.
  // In a generator: a pointer to its frame, and since 3.11 the frame itself.
  FieldOffset generator_frame;
  FieldOffset generator_state = kNoField;  // Negative until it runs, and while it is suspended.
};

struct PythonHeapLayout {
  uint8_t minor;
  bool free_threaded;
  PythonRuntimeLayout runtime;
  BodyOffset type_qualified_name;  // The keys that its instances share follow it.
  BodyOffset tuple_items{8};
  BodyOffset mmap_fd{40};
  PythonDictLayout dict;
  PythonFunctionLayout function;
  PythonVariablesLayout variables;
};

// clang-format off
inline constexpr PythonDictLayout kDictSince38 = {.entry_count = 32, .indices = 40};
inline constexpr PythonDictLayout kDictSince311 =
    {.entry_count = 24, .indices = 32, .managed_dict = -24};
inline constexpr PythonDictLayout kDictSince313 =
    {.entry_count = 24, .indices = 32, .values = 8, .managed_dict = -24};
inline constexpr PythonDictLayout kDictFreeThreaded =
    {.entry_count = 24, .indices = 32, .values = 8, .managed_dict = -8};

inline constexpr PythonFunctionLayout kFunctionSince38 =
    {.code = BodyOffset{0}, .globals = BodyOffset{8}, .defaults = BodyOffset{16},
     .keyword_defaults = BodyOffset{24}, .closure = BodyOffset{32}, .name = BodyOffset{88}};
inline constexpr PythonFunctionLayout kFunctionSince310 =
    {.code = BodyOffset{32}, .globals = BodyOffset{0}, .defaults = BodyOffset{40},
     .keyword_defaults = BodyOffset{48}, .closure = BodyOffset{56}, .name = BodyOffset{24}};

inline constexpr PythonVariablesLayout kVariablesSince38 =
    {.argument_count = 16, .stack_size = 32, .names = 72, .cell_names = 88, .free_names = 80,
     .globals = 48, .locals_dict = 56, .slots = 360, .stack_top = 72, .generator_frame = 16};
inline constexpr PythonVariablesLayout kVariablesSince312 =
    {.argument_count = 52, .stack_size = 64, .names = 96, .globals = 24, .locals_dict = 40,
     .function = 16, .slots = 72, .stack_top = 64, .generator_frame = 72, .generator_state = 67};

inline constexpr PythonRuntimeLayout kRuntime313 =
    {.interpreters = 40, .threads = 72, .modules = 88, .collector = 80, .thread_id = 192};
inline constexpr PythonRuntimeLayout kRuntime314 =
    {.interpreters = 40, .threads = 72, .modules = 96, .collector = 88, .thread_id = 216};

inline constexpr PythonHeapLayout kPythonHeapLayouts[] = {
    {.minor = 8, .free_threaded = false,
     .runtime = {.interpreters = 32, .threads = 8, .modules = 56, .collector = 344,
                 .thread_id = 176},
     .type_qualified_name = BodyOffset{848}, .mmap_fd = BodyOffset{36}, .dict = kDictSince38,
     .function = kFunctionSince38, .variables = kVariablesSince38},

    {.minor = 9, .free_threaded = false,
     .runtime = {.interpreters = 32, .threads = 8, .modules = 856, .collector = 616,
                 .thread_id = 176},
     .type_qualified_name = BodyOffset{840}, .dict = kDictSince38, .function = kFunctionSince38,
     .variables = kVariablesSince38},

    {.minor = 10, .free_threaded = false,
     .runtime = {.interpreters = 32, .threads = 8, .modules = 856, .collector = 616,
                 .thread_id = 176},
     .type_qualified_name = BodyOffset{848}, .dict = kDictSince38, .function = kFunctionSince310,
     .variables = {.argument_count = 16, .stack_size = 32, .names = 72, .cell_names = 88,
                   .free_names = 80, .globals = 48, .locals_dict = 56, .slots = 352,
                   .stack_top = 80, .generator_frame = 16}},

    {.minor = 11, .free_threaded = false,
     .runtime = {.interpreters = 40, .threads = 16, .modules = 888, .collector = 648,
                 .thread_id = 152},
     .type_qualified_name = BodyOffset{848}, .dict = kDictSince311, .function = kFunctionSince310,
     .variables = {.argument_count = 56, .stack_size = 68, .names = 96, .globals = 8,
                   .locals_dict = 24, .function = 0, .slots = 72, .stack_top = 64,
                   .generator_frame = 80, .generator_state = 75}},

    {.minor = 12, .free_threaded = false,
     .runtime = {.interpreters = 40, .threads = 72, .modules = 944, .collector = 112,
                 .thread_id = 136},
     .type_qualified_name = BodyOffset{856}, .dict = kDictSince311, .function = kFunctionSince310,
     .variables = kVariablesSince312},

    {.minor = 13, .free_threaded = false, .runtime = kRuntime313,
     .type_qualified_name = BodyOffset{856}, .dict = kDictSince313, .function = kFunctionSince310,
     .variables = kVariablesSince312},

    {.minor = 13, .free_threaded = true, .runtime = kRuntime313,
     .type_qualified_name = BodyOffset{856}, .dict = kDictFreeThreaded,
     .function = kFunctionSince310,
     .variables = {.argument_count = 68, .stack_size = 80, .names = 112, .globals = 24,
                   .locals_dict = 40, .function = 16, .slots = 72, .stack_top = 64,
                   .generator_frame = 88, .generator_state = 83}},

    {.minor = 14, .free_threaded = false, .runtime = kRuntime314,
     .type_qualified_name = BodyOffset{856}, .tuple_items = BodyOffset{16}, .dict = kDictSince313,
     .function = kFunctionSince310,
     .variables = {.argument_count = 52, .stack_size = 64, .names = 96, .globals = 24,
                   .locals_dict = 40, .function = 16, .slots = 80, .stack_top = 64,
                   .generator_frame = 72, .generator_state = 67}},

    {.minor = 14, .free_threaded = true, .runtime = kRuntime314,
     .type_qualified_name = BodyOffset{856}, .tuple_items = BodyOffset{16},
     .dict = kDictFreeThreaded, .function = kFunctionSince310,
     .variables = {.argument_count = 68, .stack_size = 80, .names = 112, .globals = 24,
                   .locals_dict = 40, .function = 16, .slots = 80, .stack_top = 64,
                   .generator_frame = 88, .generator_state = 83}},
};
// clang-format on

constexpr const PythonHeapLayout* FindPythonHeapLayout(uint32_t minor, bool free_threaded) {
  for (const PythonHeapLayout& layout : kPythonHeapLayouts) {
    if (layout.minor == minor && layout.free_threaded == free_threaded) return &layout;
  }
  return nullptr;
}

}  // namespace gputrace
