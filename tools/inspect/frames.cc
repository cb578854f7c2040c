#include "tools/inspect/frames.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "cpython/line_table.h"

namespace gputrace::inspect {
namespace {

constexpr size_t kMostFrames = 1 << 18;  // Of all threads together.
constexpr size_t kLongestLineTable = 1 << 20;
constexpr int kStackAttempts = 4;

// False if a link led to something that is no frame, as when a call returns meanwhile.
bool ReadStack(const Interpreter& python, PythonThread& thread, size_t most) {
  std::vector<Address>& frames = thread.frames;
  const PythonLayout& layout = python.layout();
  Memory& memory = python.memory();
  Address frame = memory.Read(thread.state + layout.thread.frame);
  if (layout.thread.cframe_frame != kNoField)
    frame = memory.Read(frame + layout.thread.cframe_frame);
  absl::flat_hash_set<Address> seen;
  for (; frame != 0; frame = memory.Read(frame + layout.frame.previous)) {
    if (!LooksLikePointer(frame) || seen.size() >= most || !seen.insert(frame).second) return false;
    if (layout.frame.owner != kNoField &&
        memory.Read<uint8_t>(frame + layout.frame.owner) >= kFrameOwnedByEvaluator) {
      if (!frames.empty()) thread.entries.push_back(frames.back());
      continue;
    }
    if (CodeOf(python, frame) == 0) return false;
    frames.push_back(frame);
    if (layout.frame.owner == kNoField ||
        (layout.frame.is_entry != kNoField &&
         memory.Read<uint8_t>(frame + layout.frame.is_entry) != 0)) {
      thread.entries.push_back(frame);
    }
  }
  return true;
}

}  // namespace

std::vector<PythonThread> ListThreads(const Interpreter& python) {
  Memory& memory = python.memory();
  std::vector<PythonThread> threads;
  absl::flat_hash_set<Address> seen;
  for (Address state = python.first_thread();
       LooksLikePointer(state) && seen.size() < kMostFrames && seen.insert(state).second;
       state = memory.Read(state + kNextThread)) {
    threads.push_back({state, memory.Read(state + python.heap().runtime.thread_id)});
  }
  std::ranges::reverse(threads);
  return threads;
}

void ReadFrames(const Interpreter& python, PythonThread& thread, size_t most) {
  for (int attempt = 1;; ++attempt) {
    thread.frames.clear();
    thread.entries.clear();
    if (ReadStack(python, thread, most) || attempt == kStackAttempts) return;
    python.memory().Forget();
  }
}

std::vector<PythonThread> ReadThreads(const Interpreter& python) {
  std::vector<PythonThread> threads = ListThreads(python);
  size_t left = kMostFrames;
  for (PythonThread& thread : threads) {
    if (left > 0) ReadFrames(python, thread, left);
    left -= std::min(left, thread.frames.size() + 1);
  }
  return threads;
}

std::vector<Address> ProgressWords(const Interpreter& python) {
  const PythonLayout& layout = python.layout();
  std::vector<Address> words;
  for (const PythonThread& thread : ReadThreads(python)) {
    words.push_back(thread.state + layout.thread.frame);
    if (!thread.frames.empty()) words.push_back(thread.frames[0] + layout.frame.instruction);
  }
  return words;
}

Address CodeOf(const Interpreter& python, Address frame) {
  const Address code = python.memory().Read(frame + python.layout().frame.code) & ~kReferenceTags;
  return LooksLikePointer(code) && python.TypeOf(code) == python.symbols().code_type ? code : 0;
}

SourceLine DescribeCode(const Interpreter& python, Address code) {
  const PythonCodeLayout& layout = python.layout().code;
  Memory& memory = python.memory();
  return {.file = python.Text(memory.Read(code + layout.file), kPage),
          .line = memory.Read<uint32_t>(code + layout.first_line),
          .function = python.Text(memory.Read(code + layout.function))};
}

uint32_t CurrentLine(const Interpreter& python, Address frame) {
  const PythonLayout& layout = python.layout();
  Memory& memory = python.memory();
  const Address code = CodeOf(python, frame);
  if (code == 0) return 0;
  uint64_t offset = 0;
  if (layout.frame.index_unit != 0) {
    offset = uint64_t{layout.frame.index_unit} *
             std::max(memory.Read<int32_t>(frame + layout.frame.instruction), 0);
  } else {
    Address bytecode = code + layout.code.bytecode;
    if (layout.code.thread_bytecodes != kNoField) {
      const uint64_t index = memory.Read<uint32_t>(frame + layout.frame.thread_bytecode_index);
      bytecode = memory.Read(memory.Read(code + layout.code.thread_bytecodes) +
                             kThreadBytecodesEntries + index * kWord);
    }
    offset = memory.Read(frame + layout.frame.instruction) - bytecode;
  }
  return LineAt(python, code, offset);
}

uint32_t LineAt(const Interpreter& python, Address code, uint64_t offset) {
  const PythonLayout& layout = python.layout();
  Memory& memory = python.memory();
  const Address bytes = memory.Read(code + layout.code.line_table);
  std::string table(std::min(python.Length(bytes), kLongestLineTable), '\0');
  if (offset > UINT32_MAX || !memory.Copy(bytes + layout.object.bytes_data, table)) return 0;
  return PythonLine(python.version(), table, memory.Read<uint32_t>(code + layout.code.first_line),
                    offset);
}

}  // namespace gputrace::inspect
