// What the program says of its own progress, through include/gputrace.h. An `ordinal` is 0 as the
// library writes it. A checkpoint keeps only some, and says which of its series each one was.
#pragma once

#include "trace_format/records/fields.h"

namespace gputrace::format {

#define F GPUTRACE_FIELD

inline constexpr size_t kMaxMarkSize = 100;

struct Mark {
  Name name;
  uint64_t ordinal = 0;
  GPUTRACE_RECORD(111, "mark", F(name) F(ordinal))
};

// With `suspends`, its thread may do other work before it ends, as in a coroutine.
struct ScopeBegin {
  Name name;
  uint64_t scope = 0;
  uint64_t suspends = 0;
  uint64_t ordinal = 0;
  GPUTRACE_RECORD(112, "scope-begin", F(name) F(scope) F(suspends) F(ordinal))
};

// From any thread, in any order. The scope may have begun before the file did.
struct ScopeEnd {
  uint64_t scope = 0;
  uint64_t raised = 0;
  GPUTRACE_RECORD(113, "scope-end", F(scope) F(raised))
};

#undef F

using MarkRecords = std::tuple<Mark, ScopeBegin, ScopeEnd>;

template <typename Record>
concept MarkRecord = Record::kType >= 111 && Record::kType <= 113;

}  // namespace gputrace::format
