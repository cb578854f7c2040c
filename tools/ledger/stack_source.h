// Stacks as the user knows them. Diagnoses ask through this, and so do no I/O themselves.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tools/ledger/saved_names.h"
#include "tools/ledger/stack_table.h"

namespace gputrace {

struct Frame {
  enum class Kind { kPython, kNative, kThreadStart };
  Kind kind = Kind::kPython;  // What follows kThreadStart is the stack that started the thread.
  std::string function;
  std::string file;
  uint32_t line = 0;
  std::string module;
  uint64_t address = 0;
};

struct Quote {
  std::string text;
  Withheld withheld = Withheld::kNo;
};

struct Site {
  enum class Via {
    kOwnCode,
    kThreadStart,   // The user's line that started the thread.
    kProcessStart,  // The user's line that started the process.
    kLibrary,       // None of the user's code was involved.
    kUnknown,
    kInferred,  // The user's backward() that the autograd thread was most likely working for.
  };
  bool users() const { return via != Via::kLibrary && via != Via::kUnknown; }

  std::string file;
  uint32_t line = 0;
  std::string function;
  Via via = Via::kUnknown;
  std::string source;  // The line's text, masked, if the file is still as it was.
  Withheld withheld = Withheld::kNo;
  uint32_t cell = 0;  // Its number, if the line is in a notebook's cell.
};

// An owner is any library's name. These are the ones that some code is about.
inline constexpr std::string_view kUserOwner = "user";
inline constexpr std::string_view kPyTorch = "pytorch";
inline constexpr std::string_view kNcclOwner = "nccl";
inline constexpr std::string_view kCudnnOwner = "cudnn";
inline constexpr std::string_view kCublasOwner = "cublas";

struct Origin {
  Site site;
  std::string owner;    // Whose code made the call: "user", "pytorch", "python", a library.
  bool direct = false;  // The user's line itself asked, and no library on its behalf.
  bool deep_in_package = false;  // A package was running a long call, and not a thin wrapper.
  bool importing = false;        // A module was being imported from the user's line.
  bool whole_model = false;      // PyTorch was moving, sharing or loading all of a model's tensors.
  bool by_allocator = false;     // The interpreter or a malloc was getting memory for itself.
};

// The native code that asked for memory, past the C and C++ runtimes and allocators' wrappers.
struct NativeCall {
  std::string library;  // Empty if the stack has no such frame.
  std::string version;
  std::string package;  // The Python package that brought the library, if one did.
  std::string package_version;
  uint64_t address = 0;
  std::string function;  // Empty if no frame of the library has a name.
  bool beneath = false;  // The code itself has no name, and `function` is its nearest named caller.
  std::string file;
  uint32_t line = 0;
  bool interpreter = false;  // It is Python's own.
  bool foreign = false;      // Python called it through ctypes or cffi.
  bool loading = false;      // A library's constructor was running.
};

class StackSource {
 public:
  virtual ~StackSource() = default;
  virtual const Origin& OriginOf(StackId stack) = 0;
  // Innermost first.
  virtual std::vector<Frame> FramesOf(StackId stack) = 0;
  virtual NativeCall NativeCallOf(StackId /*stack*/) { return {}; }
  // The PyTorch module that it is in: model.layers.*.mlp. Empty if there is none.
  virtual std::string ModuleOf(StackId /*stack*/) { return {}; }
  // Of a line of the user's. It has no text unless the file is still as it was.
  virtual Site SiteAt(const Frame& frame) {
    return {frame.file, frame.line, frame.function, Site::Via::kOwnCode};
  }
};

}  // namespace gputrace
