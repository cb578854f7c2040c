#include "tools/symbolize/stack_names.h"

#include <algorithm>
#include <optional>

#include "spdlog/fmt/fmt.h"
#include "tools/symbolize/elf_function_name.h"
#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

// open(), socket() and tempfile get there through this many frames of the standard library.
constexpr ptrdiff_t kThinWrapper = 3;
// numpy.vstack and pandas.concat take a few frames of their package, and a model a few dozen.
constexpr ptrdiff_t kDeepCall = 10;
constexpr int kMaxThreadStarts = 8;

Site SiteOf(const Frame& frame, Site::Via via) {
  return {frame.file.empty() ? frame.module : frame.file, frame.line, frame.function, via};
}

// `python -c` is the user's own, except when multiprocessing starts its helpers that way.
bool RunsTypedInCode(const std::vector<Frame>& python) {
  if (python.empty() || !IsTypedIn(python.back().file)) return false;
  if (python.size() == 1) return true;
  const Frame& next = python[python.size() - 2];
  return !IsStandardLibrary(next.file) || !next.function.ends_with("main");
}

bool WalksModel(const Frame& frame) {
  return frame.file.ends_with("/torch/serialization.py") ||
         (frame.file.ends_with("/torch/nn/modules/module.py") &&
          frame.function.ends_with("_apply")) ||
         (frame.file.find("/torch/nn/modules/") != std::string::npos &&
          frame.function.ends_with("__init__"));
}

NativeSymbol ExportAt(const Library& library, uint64_t address) {
  const auto after = library.exports.upper_bound(address);
  if (after == library.exports.begin()) return {};
  const auto& [start, function] = *std::prev(after);
  return {address - start < function.size ? FunctionName(function.name) : ""};
}

// A container or a smart pointer, which allocates on its caller's behalf.
bool IsCppLibrary(const Frame& frame) {
  return frame.function.starts_with("std::") || frame.function.starts_with("__gnu_cxx::") ||
         frame.function.starts_with("operator new") || frame.file.starts_with("/usr/include/");
}

bool IsImport(const Frame& frame) { return frame.file.starts_with("<frozen importlib"); }

}  // namespace

std::vector<Frame> StackNames::PythonFrames(uint32_t innermost) const {
  std::vector<Frame> frames;
  for (uint32_t id = innermost; id != 0; id = table_.python_frames[id].caller) {
    const FrameLink& link = table_.python_frames[id];
    const PythonFunction& function = table_.functions[link.code];
    frames.push_back(
        {Frame::Kind::kPython, function.name, function.file, static_cast<uint32_t>(link.at)});
  }
  return frames;
}

std::vector<Frame> StackNames::NativeFrames(const FrameLink& link) {
  const Library& library = table_.libraries[link.code];
  const auto [entry, added] = symbols_.try_emplace(link.code);
  if (added && library.path.starts_with('/')) {
    auto opened = OpenSymbols(saved_, library);
    if (opened.ok()) {
      entry->second = *std::move(opened);
    } else {
      gaps_.push_back(
          fmt::format("{} {}, so {}.", library.path, std::string(opened.status().message()),
                      library.exports.empty() ? "its frames have no names"
                                              : "only its exported functions are named"));
    }
  }
  std::vector<Frame> frames;
  for (NativeSymbol& symbol :
       entry->second ? entry->second->Lookup(link.at) : std::vector{ExportAt(library, link.at)}) {
    frames.push_back({Frame::Kind::kNative, std::move(symbol.function), std::move(symbol.file),
                      symbol.line, library.path, link.at});
  }
  return frames;
}

// The interpreter's own frames give way to the Python frames that they were running. Each call of
// its evaluator runs the frames up to the next entry frame.
void StackNames::AppendMerged(const StackParts& parts, std::vector<Frame>& frames) {
  const std::vector<Frame> python = PythonFrames(parts.python);
  uint32_t next_link = parts.python;
  auto next = python.begin();
  std::optional<size_t> interpreter_at;
  for (uint32_t id = parts.native; id != 0; id = table_.native_frames[id].caller) {
    const FrameLink& link = table_.native_frames[id];
    const std::vector<Frame> native = NativeFrames(link);
    if (python.empty() || !table_.libraries[link.code].interpreter) {
      frames.insert(frames.end(), native.begin(), native.end());
      continue;
    }
    bool more = native.back().function.starts_with("_PyEval_EvalFrameDefault");
    for (; more && next != python.end(); next_link = table_.python_frames[next_link].caller) {
      frames.push_back(*next++);
      more = !table_.python_frames[next_link].entry;
    }
    interpreter_at = frames.size();
  }
  frames.insert(frames.begin() + static_cast<ptrdiff_t>(interpreter_at.value_or(frames.size())),
                next, python.end());
}

std::vector<Frame> StackNames::FramesOf(StackId stack) {
  std::vector<Frame> frames;
  for (int starts = 0; stack != 0 && starts < kMaxThreadStarts; ++starts) {
    if (starts > 0) frames.push_back({.kind = Frame::Kind::kThreadStart});
    AppendMerged(table_.stacks[stack], frames);
    stack = table_.stacks[stack].thread_start;
  }
  return frames;
}

// The library that made the call, or null.
const Library* StackNames::Caller(uint32_t native) const {
  for (uint32_t id = native; id != 0; id = table_.native_frames[id].caller) {
    const Library& library = table_.libraries[table_.native_frames[id].code];
    if (!library.path.empty() && !IsRuntime(library.path)) return &library;
  }
  return nullptr;
}

NativeCall StackNames::NativeCallOf(StackId stack) {
  NativeCall call;
  const Library* asker = nullptr;
  bool inside = true;
  for (uint32_t id = table_.stacks[stack].native; id != 0; id = table_.native_frames[id].caller) {
    const FrameLink& link = table_.native_frames[id];
    const Library& library = table_.libraries[link.code];
    call.loading |= IsLoader(library.path);
    if (library.path.empty() || IsLanguageRuntime(library.path) || IsAllocator(library.path)) {
      call.foreign |= BaseName(library.path).starts_with("libffi");
      continue;
    }
    if (asker == nullptr) {
      asker = &library;
      call.library = library.path;
      call.version = versions_.Of(library);
      call.address = link.at;
      call.interpreter = library.interpreter;
    }
    inside = inside && &library == asker && call.function.empty();
    if (!inside) continue;
    for (const Frame& frame : NativeFrames(link)) {
      call.beneath |= frame.function.empty();
      if (frame.function.empty() || IsCppLibrary(frame)) continue;
      call.function = frame.function;
      call.file = frame.file;
      call.line = frame.line;
      break;
    }
  }
  call.beneath &= !call.function.empty();
  return call;
}

Site StackNames::UsersSite(const Frame& frame) {
  Site site = SiteOf(frame, Site::Via::kOwnCode);
  Quote quote = lines_.Of(frame);
  site.source = std::move(quote.text);
  site.withheld = quote.withheld;
  return site;
}

Site StackNames::UsersNativeSite(uint32_t native) {
  for (uint32_t id = native; id != 0; id = table_.native_frames[id].caller) {
    const FrameLink& link = table_.native_frames[id];
    const Library& library = table_.libraries[link.code];
    if (library.interpreter || IsRuntime(library.path) || IsInstalled(library.path)) continue;
    for (const Frame& frame : NativeFrames(link)) {
      // What was inlined from a system header is not the user's line.
      if (frame.line != 0 && !frame.file.starts_with("/usr/include/") &&
          !frame.file.starts_with("/usr/lib/")) {
        return UsersSite(frame);
      }
    }
  }
  return {};
}

Site StackNames::LibrarySite(const std::vector<Frame>& python, uint32_t native) {
  const auto installed = std::ranges::find_if(
      python, [](const Frame& frame) { return !PackageOf(frame.file).empty(); });
  if (!python.empty())
    return SiteOf(installed != python.end() ? *installed : python[0], Site::Via::kLibrary);
  const Library* caller = Caller(native);
  for (uint32_t id = native; id != 0; id = table_.native_frames[id].caller) {
    const FrameLink& link = table_.native_frames[id];
    if (caller == nullptr || &table_.libraries[link.code] == caller) {
      return SiteOf(NativeFrames(link).back(), Site::Via::kLibrary);
    }
  }
  return {};
}

const Origin& StackNames::OriginOf(StackId stack) {
  if (const auto known = origins_.find(stack); known != origins_.end()) return known->second;
  const StackParts& parts = table_.stacks[stack];
  const std::vector<Frame> python = PythonFrames(parts.python);
  const bool typed_in = RunsTypedInCode(python);
  const auto users = std::ranges::find_if(python, [&](const Frame& frame) {
    return IsUsersPython(frame.file) || (typed_in && IsTypedIn(frame.file));
  });
  const auto packaged = std::find_if(
      python.begin(), users, [](const Frame& frame) { return !PackageOf(frame.file).empty(); });
  const Library* caller = Caller(parts.native);
  const bool by_python =
      caller != nullptr && (caller->interpreter || IsStandardLibrary(caller->path));

  Origin origin;
  origin.deep_in_package = users - packaged >= kDeepCall;
  origin.importing = std::any_of(python.begin(), users, IsImport);
  origin.whole_model = std::any_of(python.begin(), users, WalksModel);
  origin.by_allocator = caller != nullptr && (caller->interpreter || IsAllocator(caller->path));
  origin.site = users != python.end() ? UsersSite(*users) : UsersNativeSite(parts.native);
  const bool own_code = origin.site.users();
  if (caller != nullptr && !by_python) {
    const bool own_library =
        own_code && !IsInstalled(caller->path) && !OwnerOf(caller->path).starts_with("cu");
    origin.owner = own_library && python.empty() ? std::string(kUserOwner) : OwnerOf(caller->path);
    origin.direct = own_library && packaged == users;
  } else if (packaged != users) {
    origin.owner = OwnerOf(packaged->file);
  } else if (stack != 0) {
    origin.owner = own_code ? kUserOwner : "python";
    origin.direct = own_code && users - python.begin() <= kThinWrapper;
  }

  if (!own_code && parts.thread_start != 0 && OriginOf(parts.thread_start).site.users()) {
    origin.site = OriginOf(parts.thread_start).site;
    origin.site.via = parts.inferred ? Site::Via::kInferred : Site::Via::kThreadStart;
  } else if (!own_code) {
    origin.site = LibrarySite(python, parts.native);
  }
  return origins_[stack] = std::move(origin);
}

}  // namespace gputrace
