#include "tools/render/torch_snapshot.h"

#include <algorithm>

#include "tools/ledger/less.h"
#include "tools/render/pickler.h"
#include "tools/render/render.h"

namespace gputrace {
namespace {

constexpr uint64_t kSmallSegment = 2 << 20;
constexpr uint64_t kMostDevices = 256;

class SnapshotWriter {
 public:
  SnapshotWriter(const CacheHistory& history, StackSource& stacks, bool native, std::ostream& out)
      : history_(history), stacks_(stacks), native_(native), out_(out) {}

  void Write() {
    out_.Dict([&] {
      out_.Field("segments", [&] { out_.List([&] { WriteSegments(); }); });
      out_.Field("device_traces", [&] {
        out_.List([&] {
          for (uint64_t other = 0; other < device(); ++other) out_.List([] {});
          out_.List([&] { WriteEvents(); });
        });
      });
    });
  }

 private:
  using Piece = CacheHistory::Piece;

  uint64_t device() const { return std::min(history_.device, kMostDevices); }

  void WriteFrames(StackId stack) {
    out_.Field("frames", [&] {
      out_.Shared(frames_[stack], [&] {
        std::vector<Frame> frames = stacks_.FramesOf(stack);
        const bool python = std::ranges::count(frames, Frame::Kind::kPython, &Frame::kind) != 0;
        std::erase_if(frames, [&](const Frame& frame) {
          return frame.kind == Frame::Kind::kThreadStart ||
                 (frame.kind == Frame::Kind::kNative && python && !native_);
        });
        out_.List([&] {
          for (const Frame& frame : frames) WriteFrame(frame);
        });
      });
    });
  }

  void WriteFrame(const Frame& frame) {
    out_.Dict([&] {
      out_.Field("filename", Printable(frame.file.empty() ? frame.module : frame.file));
      out_.Field("line", uint64_t{frame.line});
      out_.Field("name", Printable(frame.function));
    });
  }

  void WriteBlock(uint64_t address, uint64_t size, const Piece* tensor) {
    if (size == 0) return;
    out_.Dict([&] {
      out_.Field("address", address);
      out_.Field("size", size);
      out_.Field("requested_size", tensor != nullptr ? size : 0);
      out_.Field("state", tensor != nullptr ? "active_allocated" : "inactive");
      if (tensor != nullptr) out_.Field("category", NameOf(tensor->role));
      WriteFrames(tensor != nullptr ? tensor->event.stack : 0);
    });
  }

  // A tensor may lie across the pages of an expandable segment, so those are joined. One that lies
  // in no segment, as after an attach, is its own.
  std::vector<CacheEvent> JoinedSegments() const {
    std::vector<CacheEvent> all;
    for (const auto* pieces : {&history_.segments, &history_.tensors}) {
      for (const Piece& piece : *pieces) all.push_back(piece.event);
    }
    std::ranges::stable_sort(all, {}, &CacheEvent::address);
    std::vector<CacheEvent> joined;
    for (const CacheEvent& next : all) {
      if (joined.empty() || next.address >= joined.back().address + joined.back().size) {
        joined.push_back(next);
      } else {
        joined.back().size =
            std::max(joined.back().size, next.address + next.size - joined.back().address);
      }
    }
    return joined;
  }

  void WriteSegments() {
    auto tensor = history_.tensors.begin();
    for (const CacheEvent& segment : JoinedSegments()) {
      const uint64_t end = segment.address + segment.size;
      uint64_t live = 0;
      const auto write_blocks = [&] {
        uint64_t at = segment.address;
        for (; tensor != history_.tensors.end() && tensor->event.address < end; ++tensor) {
          if (tensor->event.address < at) continue;  // Its release was lost.
          WriteBlock(at, tensor->event.address - at, nullptr);
          WriteBlock(tensor->event.address, tensor->event.size, &*tensor);
          at = tensor->event.address + tensor->event.size;
          live += tensor->event.size;
        }
        WriteBlock(at, Less(end, at), nullptr);
      };
      out_.Dict([&] {
        out_.Field("device", device());
        out_.Field("address", segment.address);
        out_.Field("total_size", segment.size);
        out_.Field("stream", uint64_t{0});
        out_.Field("segment_type", segment.size <= kSmallSegment ? "small" : "large");
        out_.Field("segment_pool_id", [&] {
          out_.Tuple([&] {
            for (int part = 0; part < 2; ++part) out_.Put(uint64_t{0});
          });
        });
        out_.Field("blocks", [&] { out_.List(write_blocks); });
        for (const char* key : {"allocated_size", "active_size", "requested_size"})
          out_.Field(key, live);
        WriteFrames(segment.stack);
      });
    }
  }

  void WriteEvent(std::string_view action, const CacheEvent& event, std::string_view category) {
    out_.Dict([&] {
      out_.Field("action", action);
      action == "oom" ? out_.Field("device_free", history_.free_bytes)
                      : out_.Field("addr", event.address);
      out_.Field("size", event.size);
      out_.Field("stream", uint64_t{0});
      out_.Field("time_us", static_cast<uint64_t>(event.time / 1000));
      if (!category.empty()) out_.Field("category", category);
      WriteFrames(event.stack);
    });
  }

  void WriteEvents() {
    for (const auto& [event, role] : history_.events) {
      if (!event.tensor) {
        WriteEvent(event.acquired ? "segment_alloc" : "segment_free", event, "");
      } else if (event.acquired) {
        WriteEvent("alloc", event, NameOf(role));
      } else {
        for (const char* action : {"free_requested", "free_completed"})
          WriteEvent(action, event, NameOf(role));
      }
    }
    if (const Failure* failure = history_.failure)
      WriteEvent("oom", {.time = failure->time, .size = failure->size, .stack = failure->stack},
                 "");
    // The viewer looks for this category whenever there is any.
    WriteEvent("snapshot", {.time = history_.time}, "unknown");
  }

  const CacheHistory& history_;
  StackSource& stacks_;
  bool native_;
  Pickler out_;
  std::map<StackId, uint32_t> frames_;
};

}  // namespace

void RenderTorchSnapshot(const CacheHistory& history, StackSource& stacks, bool native,
                         std::ostream& out) {
  SnapshotWriter(history, stacks, native, out).Write();
}

}  // namespace gputrace
