// The program's changes to the variables that a report may advise, as through os.environ. Reading
// the environment at a failure instead would race with another thread's setenv.
#include <algorithm>
#include <cstring>

#include "interpose/hooks/hook.h"
#include "interpose/run/environment.h"
#include "trace_format/advised.h"
#include "trace_format/secrets/command.h"

namespace gputrace::interpose {
namespace {

constexpr size_t kLongestVariable = 256;

bool IsAdvised(std::string_view name) {
  return std::ranges::find(format::kAdvisedVariables, name) != format::kAdvisedVariables.end();
}

void RecordVariable(std::string_view name, const char* value) {
  if (!IsAdvised(name)) return;
  Recording recording;
  if (!recording) return;
  Path& entry = recording.scratch().path.Clear();
  format::secrets::CommandMask(entry).AppendVariable(name,
                                                     {value, strnlen(value, kLongestVariable)});
  recording.Write(format::Variable{name, entry.c_str() + name.size() + 1});
}

}  // namespace

HOOK(kNoResource, int, setenv, (const char* name, const char* value, int overwrite)) {
  const bool kept = overwrite == 0 && name != nullptr && IsAdvised(name) && !Setting(name).empty();
  const int result = real_setenv(name, value, overwrite);
  if (result == 0 && !kept) RecordVariable(name, value);
  return result;
}

// Without an equals sign, it unsets the name.
HOOK(kNoResource, int, putenv, (char* entry)) {
  const int result = real_putenv(entry);
  if (result != 0) return result;
  const size_t length = strcspn(entry, "=");
  RecordVariable({entry, length}, entry[length] == '=' ? entry + length + 1 : "");
  return result;
}

HOOK(kNoResource, int, unsetenv, (const char* name)) {
  const int result = real_unsetenv(name);
  if (result == 0) RecordVariable(name, "");
  return result;
}

}  // namespace gputrace::interpose
