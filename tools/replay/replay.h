// Records to ledger.
#pragma once

#include <functional>
#include <optional>

#include "tools/ledger/ledger.h"
#include "tools/read/trace.h"

namespace gputrace {

class Image;

// For folding, which writes down what the books of each process say. `file` is an index.
class ImageWatcher {
 public:
  virtual ~ImageWatcher() = default;
  virtual void FileEnds(size_t file, Image& image) = 0;
  // It has `finished`, or else the replay is over.
  virtual void BooksClose(size_t file, Image& image, bool finished) = 0;
};

struct ReplayOptions {
  // Keep each fd, mapping and segment that is left at the end, and not only their sums.
  bool with_items = false;
  // Whether the writer of a file is still running, if that can be known from here.
  std::function<std::optional<bool>(const format::FileHeader&)> is_running;
  Stretch stretch;
  ImageWatcher* watcher = nullptr;
  size_t mark_detail = 0;  // As in MarkBook.
};

// If a fold takes records from under it, it opens the trace anew and starts again.
Ledger Replay(const Trace& trace, const ReplayOptions& options = {});

}  // namespace gputrace
