#include "tools/cli/progress.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "spdlog/fmt/fmt.h"
#include "tools/cli/terminal.h"
#include "tools/read/bytes_read.h"
#include "tools/read/checkpoint.h"
#include "tools/render/page.h"

namespace gputrace {
namespace {

// Quicker work would only make the bar flash.
constexpr std::chrono::milliseconds kPatience(700);
constexpr std::chrono::milliseconds kFrame(100);
constexpr size_t kUsualColumns = 80;
constexpr size_t kWidestBar = 30;
constexpr size_t kBesideBar = 17;  // Its brackets, the percentage and the time.
// The size is an estimate, and only the end of the work is 100%.
constexpr double kMostShown = 0.99;

uint64_t SizeToRead(const TraceFile& file) {
  const uint64_t end = file.header.end;
  if (file.folded == nullptr) return end;
  return file.folded->kept.header.end +
         (IsAllFolded(file) ? 0 : end - std::min(end, file.folded->from.resume));
}

void Draw(const std::string& line) { std::fputs(("\r" + line + "\x1b[K").c_str(), stderr); }

}  // namespace

Progress::Progress(std::string doing, const Trace& trace, unsigned passes)
    : doing_(std::move(doing)), before_(trace_bytes_read.load()) {
  if (!Terminal(STDERR_FILENO).Capable()) return;
  for (const TraceFile& file : trace.files) total_ += passes * SizeToRead(file);
  try {
    thread_ = std::thread([this] { Show(); });
  } catch (const std::system_error&) {
    return;  // The user may be out of threads, and be asking why.
  }
}

Progress::~Progress() {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    over_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Progress::Show() {
  const Terminal terminal(STDERR_FILENO);
  const auto start = std::chrono::steady_clock::now();
  bool drawn = false;
  std::unique_lock lock(mutex_);
  for (auto wait = kPatience; !changed_.wait_for(lock, wait, [&] { return over_; });
       wait = kFrame) {
    if (!terminal.InForeground()) continue;
    // A line that reached the last column would wrap, and could not be drawn over.
    const size_t room = terminal.Columns().value_or(kUsualColumns) - 1;
    std::string line = doing_;
    if (total_ != 0) {
      const double share = std::min(
          static_cast<double>(trace_bytes_read.load() - before_) / static_cast<double>(total_),
          kMostShown);
      const size_t width = std::min(kWidestBar, room - std::min(room, line.size() + kBesideBar));
      line += fmt::format(" [{:.<{}}] {:2.0f}%", Bar(share, width), width, share * 100);
    }
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    Draw(fmt::format("{}  {:.0f} s", line, spent.count()).substr(0, room));
    drawn = true;
  }
  if (drawn) Draw("");
}

}  // namespace gputrace
