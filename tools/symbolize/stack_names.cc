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

bool WalksModel(const PythonFunction& function) {
  return function.file.ends_with("/torch/serialization.py") ||
         (function.file.ends_with("/torch/nn/modules/module.py") &&
          function.name.ends_with("_apply")) ||
         (function.file.find("/torch/nn/modules/") != std::string::npos &&
          function.name.ends_with("__init__"));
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

}  // namespace

const StackNames::FunctionSort& StackNames::SortOf(uint32_t id) {
  const auto [entry, added] = sorts_.try_emplace(id);
  if (!added) return entry->second;
  const auto& [file, name] = table_.functions[id];
  return entry->second = {.users = IsUsersPython(file),
                          .typed_in = IsTypedIn(file),
                          .starts_helper = IsStandardLibrary(file) && name.ends_with("main"),
                          .packaged = !PackageOf(file).empty(),
                          .imports = file.starts_with("<frozen importlib"),
                          .walks_model = WalksModel(table_.functions[id])};
}

Frame StackNames::PythonFrame(uint32_t id) const {
  const FrameLink& link = table_.python_frames[id];
  const PythonFunction& function = table_.functions[link.code];
  return {Frame::Kind::kPython, function.name, function.file, static_cast<uint32_t>(link.at)};
}

std::vector<Frame> StackNames::PythonFrames(uint32_t innermost) const {
  std::vector<Frame> frames;
  for (uint32_t id = innermost; id != 0; id = table_.python_frames[id].caller)
    frames.push_back(PythonFrame(id));
  return frames;
}

std::vector<Frame> StackNames::NativeFrames(const FrameLink& link) {
  const Library& library = table_.libraries[link.code];
  const auto [entry, added] = symbols_.try_emplace(link.code);
  if (added && with_symbols_ && library.path.starts_with('/')) {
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
    // A library that a wheel bundles has a version of its own, and the wheel's modules have its.
    const std::string_view package = PackageOf(library.path);
    if (call.package.empty() && !package.empty() && package != "nvidia" &&
        package == PackageOf(call.library) && library.path.ends_with(".so")) {
      call.package = package;
      call.package_version = versions_.Of(library);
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

Site StackNames::SiteAt(const Frame& frame) {
  Site site = SiteOf(frame, Site::Via::kOwnCode);
  Quote quote = lines_.Of(frame);
  site.source = std::move(quote.text);
  site.withheld = quote.withheld;
  if (const auto cell = table_.sources.cells.find(frame.file); cell != table_.sources.cells.end())
    site.cell = cell->second.number;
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
        return SiteAt(frame);
      }
    }
  }
  return {};
}

Site StackNames::NativeSite(uint32_t native) {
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
  // An import makes thousands of deep stacks, so their frames stay numbers.
  std::vector<uint32_t> python;
  for (uint32_t id = parts.python; id != 0; id = table_.python_frames[id].caller)
    python.push_back(id);
  const auto is = [&](bool FunctionSort::* trait) {
    return [this, trait](uint32_t link) { return SortOf(table_.python_frames[link].code).*trait; };
  };
  const bool typed_in =
      !python.empty() && is(&FunctionSort::typed_in)(python.back()) &&
      (python.size() == 1 || !is(&FunctionSort::starts_helper)(python[python.size() - 2]));
  const auto users = std::ranges::find_if(python, [&](uint32_t link) {
    return is(&FunctionSort::users)(link) || (typed_in && is(&FunctionSort::typed_in)(link));
  });
  const auto packaged = std::find_if(python.begin(), users, is(&FunctionSort::packaged));
  const Library* caller = Caller(parts.native);
  const bool by_python =
      caller != nullptr && (caller->interpreter || IsStandardLibrary(caller->path));

  Origin origin;
  origin.deep_in_package = users - packaged >= kDeepCall;
  origin.importing = std::any_of(python.begin(), users, is(&FunctionSort::imports));
  origin.whole_model = std::any_of(python.begin(), users, is(&FunctionSort::walks_model));
  origin.by_allocator = caller != nullptr && (caller->interpreter || IsAllocator(caller->path));
  origin.site = users != python.end() ? SiteAt(PythonFrame(*users)) : UsersNativeSite(parts.native);
  const bool own_code = origin.site.users();
  if (caller != nullptr && !by_python) {
    const bool own_library =
        own_code && !IsInstalled(caller->path) && !OwnerOf(caller->path).starts_with("cu");
    origin.owner = own_library && python.empty() ? std::string(kUserOwner) : OwnerOf(caller->path);
    origin.direct = own_library && packaged == users;
  } else if (packaged != users) {
    origin.owner = OwnerOf(PythonFrame(*packaged).file);
  } else if (stack != 0) {
    origin.owner = own_code ? kUserOwner : "python";
    origin.direct = own_code && users - python.begin() <= kThinWrapper;
  }

  if (!own_code && parts.thread_start != 0 && OriginOf(parts.thread_start).site.users()) {
    origin.site = OriginOf(parts.thread_start).site;
    origin.site.via = parts.inferred ? Site::Via::kInferred : Site::Via::kThreadStart;
  } else if (!own_code) {
    origin.site = python.empty() ? NativeSite(parts.native)
                                 : SiteOf(PythonFrame(packaged != users ? *packaged : python[0]),
                                          Site::Via::kLibrary);
  }
  return origins_[stack] = std::move(origin);
}

}  // namespace gputrace
