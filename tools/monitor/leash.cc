#include "tools/monitor/leash.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <mutex>
#include <utility>

namespace gputrace {
namespace {

std::array<int, 2> leash_ends = {-1, -1};
bool leash_held = false;

void CloseLeash() {
  leash_held = false;
  for (int& end : leash_ends) {
    if (end >= 0) close(std::exchange(end, -1));
  }
}

}  // namespace

Leash::~Leash() { CloseLeash(); }

bool Leash::Make() { return pipe2(leash_ends.data(), O_CLOEXEC) == 0; }

void Leash::PutOn() {
  for (const int end : leash_ends) {
    fcntl(end, F_SETOWN, getpid());
    fcntl(end, F_SETSIG, SIGKILL);
    fcntl(end, F_SETFL, O_ASYNC);
  }
}

void Leash::Hold() {
  static std::once_flag registered;
  std::call_once(registered, pthread_atfork, nullptr, nullptr, [] {
    if (leash_held) CloseLeash();
  });
  leash_held = true;
}

}  // namespace gputrace
