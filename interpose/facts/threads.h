// Facts about threads.
#pragma once

#include <pthread.h>

#include <cstddef>

#include "interpose/log/recording.h"

namespace gputrace::interpose {

struct ThreadFacts {
  uint64_t stack = 0;  // That starts it.
  size_t stack_size = 0;
  bool detached = false;
};

ThreadFacts FactsOf(const pthread_attr_t* attributes);

// Whether the ends of threads can be seen. If not, their starts are not recorded either.
bool CanFollowThreads();

void RecordThread(Call& call, pthread_t thread, const ThreadFacts& facts);

// For a new thread: has its end recorded, whether it returns, exits or is cancelled.
void FollowThisThread();

}  // namespace gputrace::interpose
