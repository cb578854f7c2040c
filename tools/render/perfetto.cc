// A trace is a protobuf message: packets that each describe a track or put an event on one. So few
// fields are needed that they are written directly, by their numbers in perfetto_trace.proto.
#include "tools/render/perfetto.h"

#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include "spdlog/fmt/fmt.h"
#include "tools/render/render.h"
#include "trace_format/varint.h"

namespace gputrace {
namespace {

// clang-format off
struct Trace { enum { kPacket = 1 }; };
struct Packet { enum { kTimestamp = 8, kSequence = 10, kEvent = 11, kTrack = 60 }; };
struct TrackField { enum { kUuid = 1, kName = 2, kProcess = 3, kParent = 5, kCounter = 8,
                           kChildOrdering = 11, kRank = 12 }; };
struct ProcessField { enum { kPid = 1, kName = 6 }; };
struct CounterField { enum { kUnit = 3, kAxis = 7 }; };
struct EventField { enum { kAnnotation = 4, kType = 9, kTrack = 11, kName = 23, kValue = 30 }; };
struct AnnotationField { enum { kText = 6, kName = 10 }; };
// clang-format on
enum EventType { kBegin = 1, kEnd = 2, kInstant = 3, kCounter = 4 };
constexpr uint64_t kExplicitOrder = 3;
constexpr uint64_t kUnitCount = 2;
constexpr uint64_t kUnitBytes = 3;

// Perfetto takes one pid for one process. Those above Linux's highest stand in for repeated ones.
constexpr uint32_t kFirstSparePid = 5'000'000;

class Message {
 public:
  Message& Number(int field, uint64_t value) {
    Varint(field << 3);
    Varint(value);
    return *this;
  }
  Message& Text(int field, std::string_view text) { return Bytes(field, Printable(text)); }
  Message& Child(int field, const Message& child) { return Bytes(field, child.bytes_); }
  const std::string& bytes() const { return bytes_; }

 private:
  Message& Bytes(int field, std::string_view bytes) {
    Varint(field << 3 | 2);
    Varint(bytes.size());
    bytes_ += bytes;
    return *this;
  }
  void Varint(uint64_t value) {
    std::array<char, format::kMaxVarintSize> coded = {};
    bytes_.append(coded.data(), format::PutVarint(coded.data(), value));
  }

  std::string bytes_;
};

class PerfettoWriter {
 public:
  explicit PerfettoWriter(std::ostream& out) : out_(out) {}

  uint64_t AddProcess(const std::string& name, uint32_t pid) {
    if (pid == 0 || pid >= kFirstSparePid || !pids_.insert(pid).second) pid = next_spare_pid_++;
    return Describe(
        Message().Child(TrackField::kProcess,
                        Message().Number(ProcessField::kPid, pid).Text(ProcessField::kName, name)));
  }

  // A `parent` of 0 is the top level.
  uint64_t AddTrack(uint64_t parent, std::string_view name, Message fields = {}) {
    if (parent != 0) fields.Number(TrackField::kParent, parent);
    return Describe(fields.Text(TrackField::kName, name));
  }

  void AddRow(uint64_t parent, const Row& row) {
    const uint64_t track = AddTrack(parent, row.name);
    std::vector<Time> ends;
    const auto end_until = [&](Time time) {
      for (; !ends.empty() && ends.back() <= time; ends.pop_back())
        Put(track, ends.back(), kEnd, {});
    };
    for (const Event& event : row.events) {
      end_until(event.from);
      Message fields;
      fields.Text(EventField::kName, event.name);
      for (const auto& [name, text] : event.details) {
        fields.Child(
            EventField::kAnnotation,
            Message().Text(AnnotationField::kName, name).Text(AnnotationField::kText, text));
      }
      Put(track, event.from, event.to ? kBegin : kInstant, std::move(fields));
      if (event.to) ends.push_back(*event.to);
    }
    end_until(INT64_MAX);
  }

  // The total, and folded beneath it its limit and its parts, the largest first.
  void AddTimeline(uint64_t parent, std::string_view name, const Timeline& timeline) {
    const std::string axis = std::to_string(last_track_);
    const auto add = [&](uint64_t under, std::string_view label,
                         const std::vector<uint64_t>& values) {
      const uint64_t track =
          AddTrack(under, label,
                   Message().Child(
                       TrackField::kCounter,
                       Message()
                           .Number(CounterField::kUnit, timeline.in_bytes ? kUnitBytes : kUnitCount)
                           .Text(CounterField::kAxis, axis)));
      for (size_t i = 0; i < values.size(); ++i) {
        if (i == 0 || values[i] != values[i - 1])
          PutValue(track, std::max(timeline.StartOf(i), timeline.from), values[i]);
      }
      // A counter would otherwise keep its last value to the end of the trace.
      if (values.back() != 0) PutValue(track, timeline.to + 1, 0);
      return track;
    };
    const uint64_t total = add(parent, name, TotalsOf(timeline));
    if (timeline.limit != 0) add(total, timeline.limit_name, {timeline.limit});
    std::vector<std::reference_wrapper<const Layer>> layers(timeline.layers.begin(),
                                                            timeline.layers.end());
    std::ranges::stable_sort(layers, std::greater(), &Layer::peak);
    for (const Layer& layer : layers) {
      add(total,
          layer.holder ? fmt::format("{}: {}", layer.label, Where(layer.holder->site))
                       : layer.label,
          layer.values);
    }
  }

 private:
  uint64_t Describe(Message fields) {
    ++last_track_;
    fields.Number(TrackField::kUuid, last_track_)
        .Number(TrackField::kChildOrdering, kExplicitOrder)
        .Number(TrackField::kRank, last_track_);
    Emit(Message().Child(Packet::kTrack, fields));
    return last_track_;
  }

  void PutValue(uint64_t track, Time time, uint64_t value) {
    Put(track, time, kCounter,
        Message().Number(EventField::kValue, std::min<uint64_t>(value, INT64_MAX)));
  }

  void Put(uint64_t track, Time time, EventType type, Message fields) {
    fields.Number(EventField::kType, type).Number(EventField::kTrack, track);
    Emit(Message()
             .Number(Packet::kTimestamp, std::max<Time>(time, 0))
             .Child(Packet::kEvent, fields));
  }

  void Emit(Message packet) {
    out_ << Message().Child(Trace::kPacket, packet.Number(Packet::kSequence, 1)).bytes();
  }

  std::ostream& out_;
  uint64_t last_track_ = 0;
  std::set<uint32_t> pids_;
  uint32_t next_spare_pid_ = kFirstSparePid;
};

}  // namespace

void RenderPerfetto(const Chronicle& chronicle, const Report& report, std::ostream& out) {
  PerfettoWriter writer(out);
  if (!chronicle.findings.events.empty()) writer.AddRow(0, chronicle.findings);
  for (const Timeline& timeline : chronicle.shared)
    writer.AddTimeline(0, fmt::format("{}: {}", timeline.resource->name, timeline.scope), timeline);
  for (const auto& [id, process] : chronicle.processes) {
    const uint64_t track = writer.AddProcess(process.name, report.processes[id].pid);
    for (const Row& row : process.rows) writer.AddRow(track, row);
    for (const Timeline& timeline : process.timelines)
      writer.AddTimeline(track, timeline.resource->name, timeline);
  }
}

}  // namespace gputrace
