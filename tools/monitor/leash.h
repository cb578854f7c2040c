// Has the kernel kill a child when this process dies, however it dies.
#pragma once

namespace gputrace {

// It is a pipe of which we hold both ends. Whichever closes first signals the owner of the other,
// and the signal is SIGKILL. Unlike PR_SET_PDEATHSIG, that is tied to no thread of ours, the child
// can neither see nor replace it, and it outlasts set-uid programs and changes of user.
//
// There is one at a time. Children that we fork later do not hold it.
class Leash {
 public:
  Leash() = default;
  Leash(const Leash&) = delete;
  Leash& operator=(const Leash&) = delete;
  ~Leash();

  // Before the fork. False if there are no fds for it.
  bool Make();

  // In the child, which holds the pipe too until its exec. If we die before that, it dies then.
  void PutOn();

  // In the parent, after the fork.
  void Hold();
};

}  // namespace gputrace
