// The input is a command line, with a NUL after each argument, and is also taken as source code.
#include <algorithm>
#include <cstdlib>
#include <string>

#include "trace_format/secrets/command.h"

namespace {

using gputrace::format::secrets::Appender;
using gputrace::format::secrets::CommandMask;
using gputrace::format::secrets::Has;
using gputrace::format::secrets::Language;
using gputrace::format::secrets::SourceMask;

constexpr std::string_view kPlanted = "MADEUP7q2Zx9";

std::string MaskedCommand(std::string_view words) {
  std::string text;
  Appender out{text};
  CommandMask(out).AppendWords(words);
  return text;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string input(reinterpret_cast<const char*>(data), size);
  if (Has(input, kPlanted)) return 0;
  // Whatever came before, a further word must be masked, and the words must stay apart.
  const std::string command = input + '\0' + std::string(kPlanted) + '\0';
  const std::string masked = MaskedCommand(command);
  if (Has(masked, kPlanted)) std::abort();
  if (std::ranges::count(masked, '\0') != std::ranges::count(command, '\0')) std::abort();

  for (const Language language : {Language::kPython, Language::kC}) {
    std::string text;
    Appender out{text};
    SourceMask(out, language).Append(input);
    if (std::ranges::count(text, '\n') != std::ranges::count(input, '\n')) std::abort();
    SourceMask(out, language).AppendLine(input);
    CommandMask(out).AppendVariable("PYTORCH_ALLOC_CONF", input);
  }
  return 0;
}
