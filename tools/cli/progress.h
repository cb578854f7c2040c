// A progress bar on stderr, for as long as this lives. It is drawn only for work that keeps a
// person at a terminal waiting, and is erased afterwards. Nothing else may print meanwhile.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "tools/read/trace.h"

namespace gputrace {

class Progress {
 public:
  // For work that reads the trace `passes` times. With none, only the time so far is shown.
  Progress(std::string doing, const Trace& trace, unsigned passes = 1);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

 private:
  void Show();

  std::string doing_;
  uint64_t before_;
  uint64_t total_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool over_ = false;
  std::thread thread_;
};

}  // namespace gputrace
