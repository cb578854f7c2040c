// The Python stacks of another process's threads.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/inspect/interpreter.h"
#include "tools/ledger/keeper.h"

namespace gputrace::inspect {

struct PythonThread {
  Address state = 0;
  uint64_t id = 0;  // Its pthread_t.
  // Innermost first: frame objects up to 3.10, and then _PyInterpreterFrames. The thread runs on,
  // so the innermost may have returned already.
  std::vector<Address> frames;
  std::vector<Address> entries;  // Those of them that are the outermost of a call of the evaluator.
};

// With no frames yet. The oldest comes first.
std::vector<PythonThread> ListThreads(const Interpreter& python);
void ReadFrames(const Interpreter& python, PythonThread& thread, size_t most);

// Both of those.
std::vector<PythonThread> ReadThreads(const Interpreter& python);

// 0 if that is no frame, or one without Python code.
Address CodeOf(const Interpreter& python, Address frame);

// Its file, its name and its first line.
SourceLine DescribeCode(const Interpreter& python, Address code);

// The addresses of the words that change when a thread calls, returns or moves on.
std::vector<Address> ProgressWords(const Interpreter& python);

// The line that the frame is running, or 0.
uint32_t CurrentLine(const Interpreter& python, Address frame);
// The line of the instruction at `offset` bytes, or 0.
uint32_t LineAt(const Interpreter& python, Address code, uint64_t offset);

}  // namespace gputrace::inspect
