#include "tools/replay/definitions.h"

#include <algorithm>

#include "cpython/line_table.h"
#include "tools/replay/bounds.h"
#include "trace_format/varint.h"

namespace gputrace {

void AddTo(CallCounts& sums, const CallCounts& counts) {
  for (const auto& [function, count] : counts) {
    CallCount& sum = sums[function];
    sum = {count.resource, sum.calls + count.calls, sum.failures + count.failures};
  }
}

void Definitions::Add(const format::Call& call) {
  calls_.try_emplace(call.id, call.function, call.resource);
}

CallInfo& Definitions::FindCall(uint64_t id) {
  const auto found = calls_.find(id);
  if (found == calls_.end()) return unknown_call_;
  quick_calls_.Remember(id, &found->second);
  return found->second;
}

void Definitions::Add(const format::Module& module) {
  const uint32_t library = table_.libraries.Add(
      {std::string(module.path), std::string(module.build_id.bytes), std::string(module.target)});
  modules_.Set(module.id, library);
  if (std::ranges::find(process_.libraries, library) == process_.libraries.end()) {
    process_.libraries.push_back(library);
  }
}

void Definitions::Add(const format::Export& function) {
  if (const uint32_t library = modules_.Find(function.module))
    table_.libraries[library].exports[function.start] = {function.size, std::string(function.name)};
}

void Definitions::Add(const format::Code& code) {
  const std::string file = PathOfSource(std::string(code.file), process_.directory);
  table_.sources.files[file].emplace(code.stamp, code.sum);
  codes_[code.id] = {table_.functions.Add({file, std::string(code.function)}),
                     static_cast<uint32_t>(code.first_line), std::string(code.line_table.bytes)};
}

void Definitions::Add(const format::Frames& frames) {
  Ids& ids = frames.python != 0 ? python_frames_ : native_frames_;
  uint32_t link = ids.Find(frames.parent);
  const auto& links = frames.python != 0 ? table_.python_frames : table_.native_frames;
  uint32_t depth = links.DepthOf(link);
  std::string_view rest = frames.frames.bytes;
  for (uint64_t code = 0, at = 0; format::TakeVarint(rest, code) && format::TakeVarint(rest, at);) {
    if (++depth > kDeepestStack) {
      process_.damaged_bytes += frames.frames.bytes.size();
      return;
    }
    if (frames.python == 0) {
      link = table_.native_frames.Add({link, modules_.Find(code), at});
    } else if (const auto found = codes_.find(code); found != codes_.end()) {
      const CodeInfo& info = found->second;
      auto line = static_cast<uint32_t>(at / 2);
      // If the version was lost, the table would be misread. No line is better than a wrong one.
      if (frames.python == format::Frames::kOffsets) {
        line = process_.python_version == 0
                   ? 0
                   : PythonLine(process_.python_version, info.line_table, info.first_line, line);
      }
      link = table_.python_frames.Add({link, info.function, line, at % 2 != 0});
    }
  }
  ids.Set(frames.id, link);
}

void Definitions::Add(const format::Stack& stack) {
  uint32_t depth = 0;
  for (StackId id = Stack(stack.thread_start); id != 0; id = table_.stacks[id].thread_start)
    ++depth;
  if (depth > kDeepestThreadStart) {
    process_.damaged_bytes += kRefusedRecordSize;
    return;
  }
  stacks_.Set(stack.id,
              table_.stacks.Add({python_frames_.Find(stack.python),
                                 native_frames_.Find(stack.native), Stack(stack.thread_start)}));
}

void Definitions::Add(const format::Python& python) {
  process_.python_version = static_cast<uint32_t>(python.version);
  process_.python_supported = python.supported != 0;
  if (const uint32_t library = modules_.Find(python.module)) {
    table_.libraries[library].interpreter = true;
  }
}

void Definitions::ForgetCalls() {
  for (auto& [id, call] : calls_) call.releases = call.others = call.failures = 0;
}

void Definitions::AddCallCounts(CallCounts& counts) const {
  for (const auto& [id, call] : calls_) {
    // What else a releasing call writes, as mremap does, belongs to the same call.
    const uint64_t calls = call.releases != 0 ? call.releases : call.others;
    if (calls != 0) AddTo(counts, {{call.function, {call.resource, calls, call.failures}}});
  }
}

void Definitions::Transfer(Archive& a) {
  a.Each(calls_, [&](uint64_t& id, CallInfo& call) {
    a(id, call.function, call.resource, call.releases, call.others, call.failures);
    call.row = &ResourceNamed(call.resource);
  });
  a.Each(codes_, [&](uint64_t& id, CodeInfo& code) {
    a(id, Ref(Archive::kFunctions, code.function), code.first_line, code.line_table);
  });
  a(Ref(Archive::kLibraries, modules_.all), Ref(Archive::kPythonFrames, python_frames_.all),
    Ref(Archive::kNativeFrames, native_frames_.all), StackRef(stacks_.all));
}

}  // namespace gputrace
