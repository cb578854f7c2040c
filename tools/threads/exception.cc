#include "tools/threads/exception.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "spdlog/fmt/fmt.h"
#include "tools/inspect/objects.h"
#include "tools/inspect/text.h"
#include "trace_format/secrets/message.h"

namespace gputrace::inspect {
namespace {

constexpr size_t kLongestMessage = 200;
constexpr size_t kLongestPassedOn = 64 << 10;
constexpr size_t kDeepestHandling = 64;
constexpr std::string_view kTracebackHeading = "Traceback (most recent call last):";

// What these quote is a name in the program, and no value.
constexpr std::array kQuotingNames = {"KeyError", "AttributeError", "NameError", "ImportError",
                                      "TypeError"};

Address LastValue(const Interpreter& python) {
  return python.Lookup(python.GlobalsOf(python.Lookup(python.modules(), "sys")), "last_value");
}

std::string MaskedMessage(std::string_view line, bool quotes_names) {
  std::string masked;
  format::secrets::Appender out{masked};
  format::secrets::MessageMask(out, quotes_names).Append(Trimmed(line));
  if (masked.size() > kLongestMessage)
    masked.replace(masked.rfind(' ', kLongestMessage) + 1, masked.npos, "...");
  return masked;
}

class ExceptionReader {
 public:
  ExceptionReader(const Interpreter& python, StackTable& table)
      : python_(python), table_(table), reader_(python, deadline_) {}

  bool IsException(Address object) {
    const Type* type = reader_.types().Of(object);
    return type != nullptr && type->Is("BaseException");
  }

  // The one that an `except` block of the thread has.
  Address Handled(const PythonThread& thread) {
    const bool old = python_.minor() < 11;
    Memory& memory = python_.memory();
    Address state = memory.Read(
        thread.state + (old ? kExceptionStateBefore311 : python_.layout().thread.exception_state));
    for (size_t depth = 0; LooksLikePointer(state) && depth < kDeepestHandling; ++depth) {
      if (const Address value = memory.Read(state + (old ? kWord : 0)); IsException(value))
        return value;
      state = memory.Read(state + (old ? 3 * kWord : kExceptionStatePrevious));
    }
    return 0;
  }

  // Test runners and notebooks leave their last error where the interpreter does.
  bool CameOutOfProgram(Address exception) {
    const Address code = CodeOfTraceback(Link(exception, 0));
    const std::string function = code != 0 ? DescribeCode(python_, code).function : "";
    return function == "<module>" || function == "_run_module_as_main";
  }

  // multiprocessing prints what came out of a worker's function, and ends the worker.
  bool CameOutOfWorker(Address exception) {
    const Address code = CodeOfTraceback(Link(exception, 0));
    return code != 0 && DescribeCode(python_, code).file.ends_with("/multiprocessing/process.py");
  }

  Raised Read(Address exception) {
    const Type& type = *reader_.types().Of(exception);
    Raised raised = {.chained = IsException(Link(exception, 1)) || IsException(Link(exception, 2)),
                     .type = Qualified(type.module == "__main__" ? "" : type.module, type.name)};
    StackParts parts;
    size_t depth = 0;
    for (Address at = Link(exception, 0); CodeOfTraceback(at) != 0 && ++depth < kDeepestPythonStack;
         at = python_.Field(at, python_body::kTracebackNext)) {
      const Address code = CodeOfTraceback(at);
      SourceLine frame = DescribeCode(python_, code);
      frame.line =
          LineAt(python_, code, python_.Field<uint32_t>(at, python_body::kTracebackInstruction));
      AddFrame(frame, parts);
    }
    std::string message = MessageOf(exception, type);
    // A worker's error comes to its parent as text: in the message, or in that of a cause.
    const std::string of_cause =
        python_.Text(reader_.Attribute(Link(exception, 2), "tb"), kLongestPassedOn);
    const std::string last_line =
        AddPassedOn(Contains(message, kTracebackHeading) ? message : of_cause, parts);
    if (Contains(message, kTracebackHeading)) {
      message = last_line;
      // A DataLoader raises the worker's own type again.
      const size_t colon = message.find(": ");
      if (raised.type.ends_with(message.substr(0, colon)))
        message.erase(0, colon == std::string::npos ? colon : colon + 2);
    }
    const std::vector<std::string> lines = absl::StrSplit(message, '\n', absl::SkipWhitespace());
    const bool quotes_names = std::ranges::any_of(kQuotingNames, [&](const char* name) {
      return type.Is(name) || last_line.starts_with(name);
    });
    if (!lines.empty()) raised.message = MaskedMessage(lines[0], quotes_names);
    raised.stack = table_.stacks.Add(parts);
    return raised;
  }

 private:
  // Its traceback, its context or its cause.
  Address Link(Address exception, uint64_t index) const {
    return python_.memory().Read(python_.At(exception, python_body::kExceptionTraceback) +
                                 (index + (python_.minor() >= 11 ? 1 : 0)) * kWord);
  }

  Address CodeOfTraceback(Address traceback) {
    const Type* type = reader_.types().Of(traceback);
    if (type == nullptr || type->shape != Shape::kTraceback) return 0;
    const Address frame = python_.Field(traceback, python_body::kTracebackFrame);
    return CodeOf(python_, python_.minor() < 11
                               ? frame
                               : python_.Field(frame, python_body::kFrameObjectFrame));
  }

  void AddFrame(const SourceLine& frame, StackParts& parts) {
    parts.python = table_.python_frames.Add(
        {parts.python, table_.functions.Add({frame.file, frame.function}), frame.line});
  }

  // As str() gives it for the usual types. Nothing here may run the program's code.
  std::string MessageOf(Address exception, const Type& type) {
    const Address arguments = python_.Field(exception, python_body::kExceptionArguments);
    const Address first = python_.TupleItem(arguments, 0);
    if (const auto error = python_.Number(reader_.Attribute(exception, "errno"));
        error && type.Is("OSError")) {
      const std::string file = python_.Text(reader_.Attribute(exception, "filename"));
      return fmt::format("[Errno {}] {}{}", *error,
                         python_.Text(reader_.Attribute(exception, "strerror")),
                         file.empty() ? "" : ": '" + file + "'");
    }
    if (const auto number = python_.Number(first)) return std::to_string(*number);
    const std::string text = python_.Text(first, kLongestPassedOn);
    return type.Is("KeyError") && python_.IsStr(first) && !Contains(text, "\n") ? "'" + text + "'"
                                                                                : text;
  }

  // Adds the frames of the text's last traceback, and returns the line that follows them.
  std::string AddPassedOn(const std::string& text, StackParts& parts) {
    const size_t start = text.rfind(kTracebackHeading);
    if (start == std::string::npos) return {};
    const std::vector<std::string> lines = absl::StrSplit(text.substr(start), '\n');
    for (const std::string& line :
         std::span(lines).subspan(1, std::min(lines.size() - 1, kDeepestPythonStack))) {
      if (!line.starts_with(' ')) return line;
      const std::vector<std::string> pieces = absl::StrSplit(line, "\", line ");
      std::string_view file = pieces[0];
      const size_t comma = pieces.size() == 2 ? pieces[1].find(", in ") : std::string::npos;
      SourceLine frame;
      if (comma == std::string::npos || !DropPrefix(file, "  File \"") ||
          !absl::SimpleAtoi(pieces[1].substr(0, comma), &frame.line)) {
        continue;
      }
      frame.file = file;
      frame.function = pieces[1].substr(comma + 5);
      AddFrame(frame, parts);
    }
    return {};
  }

  const Interpreter& python_;
  StackTable& table_;
  Deadline deadline_;
  ObjectReader reader_;
};

}  // namespace

bool HasLastException(Remote& remote) {
  return remote.python() != nullptr && LastValue(*remote.python()) != 0;
}

std::optional<Raised> ReadException(Remote& remote, pid_t thread, StackTable& table) {
  if (remote.python() == nullptr) return std::nullopt;
  ExceptionReader reader(*remote.python(), table);
  const Address last = thread == remote.pid() ? LastValue(*remote.python()) : 0;
  const bool uncaught = reader.IsException(last) && reader.CameOutOfProgram(last);
  const auto threads = remote.PythonThreads();
  const Address exception = uncaught                   ? last
                            : threads.contains(thread) ? reader.Handled(threads.at(thread))
                                                       : 0;
  if (exception == 0) return std::nullopt;
  Raised raised = reader.Read(exception);
  raised.thread = thread;
  raised.uncaught = uncaught || reader.CameOutOfWorker(exception);
  return raised;
}

}  // namespace gputrace::inspect
