#include "tools/cli/screen.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <string>

#include "tools/cli/terminal.h"

namespace gputrace {
namespace {

// The alternate screen, with no cursor and no wrapping.
constexpr std::string_view kEnter = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view kLeave = "\x1b[?7h\x1b[?25h\x1b[?1049l";
constexpr std::array kLeavingSignals = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
constexpr size_t kUsualLines = 24;

void Put(std::string_view text) {
  while (!text.empty()) {
    const ssize_t put = write(STDOUT_FILENO, text.data(), text.size());
    if (put < 0 && errno != EINTR) return;
    if (put > 0) text.remove_prefix(put);
  }
}

// Only a suspended process gets past raising the signal.
void LeaveBy(int signal) {
  const int saved = errno;
  Put(kLeave);
  std::signal(signal, SIG_DFL);
  sigset_t own;
  sigemptyset(&own);
  sigaddset(&own, signal);
  sigprocmask(SIG_UNBLOCK, &own, nullptr);
  raise(signal);
  std::signal(signal, LeaveBy);
  Put(kEnter);
  errno = saved;
}

void Handle(void (*handler)(int)) {
  for (const int signal : kLeavingSignals) {
    if (std::signal(signal, handler) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

}  // namespace

bool Screen::Available() { return Terminal(STDOUT_FILENO).Capable(); }

Screen::Screen() {
  Handle(LeaveBy);
  Put(kEnter);
}

Screen::~Screen() {
  Put(kLeave);
  Handle(SIG_DFL);
}

size_t Screen::Lines() { return Terminal(STDOUT_FILENO).Lines().value_or(kUsualLines); }

// Each line is cleared just before it is written, so that the screen does not flicker.
void Screen::Draw(std::string_view frame) {
  std::string text = "\x1b[H";
  for (size_t room = Lines(); room > 1 && !frame.empty(); --room) {
    const size_t size = std::min(frame.find('\n'), frame.size() - 1) + 1;
    (text += "\x1b[K") += frame.substr(0, size);
    frame.remove_prefix(size);
  }
  Put(text + "\x1b[J");
}

}  // namespace gputrace
