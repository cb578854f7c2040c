// The C++ side of each trampolines.S.
#pragma once

#include <cstdint>

extern "C" {

// Runs `run(argument)` in a new task on `stack_top`, and returns its id or -errno.
long gputrace_clone(long flags, void* stack_top, void (*run)(void*), void* argument);

// The vfork hook keeps its return address here, since the child overwrites the shared stack.
// Returns the real vfork.
void* gputrace_before_vfork(uintptr_t return_address);
// Puts that address back in its slot, and returns `result`.
int gputrace_after_vfork(int result, uintptr_t* return_slot);

// Returns the function that the dlsym hook jumps to, with its arguments and its caller unchanged.
void* gputrace_route_dlsym(void* handle, const char* name);

// What an injected library puts in the place of dlopen. It jumps to the function that it is given.
void* gputrace_dlopen(const char* path, int flags);
void* gputrace_route_dlopen(const uintptr_t* return_slot);

// What a signal handler returns to.
void gputrace_signal_return();

// A new thread's start routine. It asks where to go and jumps there, so it leaves no frame.
void* gputrace_thread_entry(void* ticket);

struct ThreadRoutine {
  void* (*function)(void*);
  void* argument;
};
ThreadRoutine gputrace_thread_started(void* ticket);
}
