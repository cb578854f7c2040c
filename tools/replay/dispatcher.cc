// A pass over one host's records.
#include "tools/read/merge.h"
#include "tools/replay/host_replay.h"
#include "tools/replay/monitor_records.h"
#include "tools/replay/process_records.h"
#include "tools/replay/restoration.h"

namespace gputrace {
namespace {

// Hands each record of the stretch to the rules for its writer.
class Dispatcher {
 public:
  explicit Dispatcher(HostReplay& host) : host_(host) {}

  void Begin(size_t file) {
    host_.Begin(file);
    host_.Load(file);
  }
  void End(size_t file, const Damage& /*damage*/) { host_.End(file); }

  template <typename Record>
  void Handle(const RecordPlace& at, const Record& record) {
    const HostReplay::Writer& writer = host_.WriterOf(at.file);
    if (writer.place == nullptr || !host_.Reach(at.time)) return;
    if (writer.image == nullptr) {
      if constexpr (requires(MonitorRecords rules) { rules.Apply(record); })
        MonitorRecords(host_, *writer.place).Apply(record);
    } else if constexpr (requires(ProcessRecords rules) { rules.Apply(record); }) {
      Ending& ending = writer.image->process().ending;
      if (ending.traced_on()) ending.time = host_.now();
      ProcessRecords(host_, at).Apply(record);
    }
  }

  // These are no sign of life, so that a job is judged the same without them.
  void Handle(const RecordPlace& at, const format::MarkRecord auto& record) {
    Image* image = host_.WriterOf(at.file).image;
    if (image != nullptr && host_.Reach(at.time)) image->marks().Add(at.tid, record);
  }

  // A summary is stamped just after the last of what it sums up.
  void Handle(const RecordPlace& at, const format::FoldedRecord auto& record) {
    const HostReplay::Writer& writer = host_.WriterOf(at.file);
    if (writer.place == nullptr) return;
    if (!host_.Reach(at.time - std::min<uint64_t>(at.time, 1)) && writer.image == nullptr) return;
    Restoration(host_, writer, host_.clock()(at.time)).Apply(record);
  }

  // A later gputrace may know it.
  void Unknown(const RecordPlace& at, std::string_view coded) {
    const HostReplay::Writer& writer = host_.WriterOf(at.file);
    if (writer.place == nullptr || host_.last_pass()) return;
    writer.place->verbatim.push_back({std::min(host_.clock()(at.time), host_.now()), at.tid,
                                      std::string(coded), writer.process.has_value(),
                                      writer.process.value_or(0)});
  }

 private:
  HostReplay& host_;
};

}  // namespace

void HostReplay::Take(uint64_t until) {
  Dispatcher dispatcher(*this);
  Merge(readers_, dispatcher).Run(until);
}

}  // namespace gputrace
