// Who holds the heap. One line of Python can lead to several native functions, and each is a
// holder.
#pragma once

#include <string>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

struct HeapShare {
  ProcessId process = 0;
  const HeapSource* source = nullptr;
  uint64_t bytes = 0;
};

// The largest comes first.
std::vector<Holder> HeapHolders(const Blame& blame, const std::vector<HeapShare>& shares);

// "rnn_forward (rnn.c:12)", "unnamed code beneath cudnnRNNForward", or the bare address.
std::string NativeFunction(const NativeCall& call);

// "rnn_forward in librnn.so"
std::string NativePlace(const NativeCall& call);

// "librnn: rnn_forward", for a table. The holder has a native call.
std::string NativeOwner(const Holder& holder);

}  // namespace gputrace
