// The monitor's side of a spool: see trace_format/spool.h.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "trace_format/control.h"
#include "trace_format/layout.h"

namespace gputrace {

// A thread of its own makes the copy, since a server can hang, and the monitor must not.
class Spool {
 public:
  // Joins the spool of this place, if it has one. With `may_start`, begins one if it needs one.
  Spool(const std::filesystem::path& run, const format::FileHeader& header, bool may_start);

  // Where the place's files are written: the spool, or else the run's own folder.
  const std::filesystem::path& folder() const { return folder_; }

  bool exists() const { return copier_ != nullptr; }

  // How much the copy may take of its own disk, given what the place has `used`. Empty until the
  // copying thread has looked.
  std::optional<format::Room> ShareForCopy(format::Room used);

  // Starts the copying, if it has not started. A thread must wait until the job has been forked.
  void Step();

  // Something may be about to die, so copies are made at once, and often for a while. A signal
  // handler may call this.
  static void Hurry();

  // Makes the last copy, and removes the spool unless another monitor has claimed it. It waits for
  // as long as the copy gets on, and says on stderr if it had to give up.
  void Finish(const format::ControlPage& control);

  // Whether one gave up because the run's file system did not answer.
  static bool Stalled();

 private:
  struct Copier;

  std::filesystem::path folder_;
  std::shared_ptr<Copier> copier_;  // Null without a spool. Its thread may outlive this.
  bool started_ = false;
};

}  // namespace gputrace
