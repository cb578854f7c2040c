// Usage: bench_nccl_ranks FOLDER HOSTS COLLECTIVES ODD_RANK ODD_POSITION [outline]
//
// Writes the trace of a job with eight ranks on each host, as the hooks would: an entry and a
// return for each collective, at times that interleave on a host. One rank makes one call with
// another count.
//
// With `outline`, only the first host and the odd rank's have every call. The others have just the
// points and the total that a replay would keep of them, as a checkpoint of version 1 has.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>

#include "tools/ledger/nccl_sequence.h"
#include "trace_format/encoder.h"
#include "trace_format/names.h"

namespace {

using namespace gputrace::format;  // NOLINT(google-build-using-namespace)

constexpr uint32_t kRanksPerHost = 8;
constexpr uint32_t kLauncher = 50;
constexpr uint64_t kStart = 1'000'000'000'000;
constexpr uint64_t kInterval = 2'000'000;  // Between collectives, in nanoseconds.
constexpr uint64_t kBuckets = 25;          // Collectives of a step, each with its own size.
constexpr uint64_t kFloat32 = 7;
constexpr uint64_t kComm = 0x55d0a4c01000;
constexpr uint64_t kStream = 0x55d0a1f33450;
enum Id : uint8_t { kInit = 1, kLoop, kOdd };

class Output {
 public:
  Output(const std::string& folder, uint32_t host, uint32_t pid)
      : header_{.boot = host + 1,
                .pid = pid,
                .parent_pid = pid == kLauncher ? 1 : kLauncher,
                .start_time = kStart + pid,
                .wall_time = kStart + pid,
                .end = sizeof(FileHeader)} {
    snprintf(header_.host.data(), header_.host.size(), "node%u", host);
    FileName name;
    AppendTraceName(name, header_);
    file_ = fopen((folder + "/" + std::string(name.view())).c_str(), "w");
    Check(file_ != nullptr && fseek(file_, sizeof header_, SEEK_SET) == 0);
  }
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  ~Output() {
    Flush();
    header_.checksum = header_.ExpectedChecksum();
    rewind(file_);
    Check(fwrite(&header_, sizeof header_, 1, file_) == 1 && fclose(file_) == 0);
  }

  void Write(uint64_t time, const auto& record) {
    if (used_ + MaxEncodedSize(record) > room_.size()) Flush();
    if (used_ == 0) {
      coding_.Restart(start_time_ = time);
      used_ = Encode(Thread{header_.pid}, time, coding_, room_.data()) - room_.data();
    }
    used_ = Encode(record, time, coding_, &room_[used_]) - room_.data();
  }

 private:
  static void Check(bool ok) {
    if (ok) return;
    perror("writing the trace");
    exit(1);
  }

  void Flush() {
    SegmentHeader segment = {.start_time = start_time_,
                             .committed = static_cast<uint32_t>(used_),
                             .seal = Checksum(room_.data(), used_)};
    segment.size = AlignUp(sizeof segment + used_, kSegmentAlignment);
    segment.check = segment.ExpectedCheck();
    Check(fwrite(&segment, sizeof segment, 1, file_) == 1 &&
          fwrite(room_.data(), segment.size - sizeof segment, 1, file_) == 1);
    header_.end += segment.size;
    used_ = 0;
  }

  FileHeader header_;
  FILE* file_;
  std::string room_ = std::string(kMaxSegmentSize - sizeof(SegmentHeader), '\0');
  size_t used_ = 0;
  uint64_t start_time_ = 0;
  CodingState coding_;
};

// A stack of one Python frame, in a function of train.py that begins at `line`.
void Define(Output& out, uint64_t time, Id id, uint64_t line) {
  out.Write(time, Code{id, "/job/train.py", "step", line});
  out.Write(time, Frames{.id = id, .python = 1, .frames = {std::string{static_cast<char>(id), 0}}});
  out.Write(time, Stack{.id = id, .python = id});
}

uint64_t CountAt(uint64_t position) { return 6'500'000 + position % kBuckets; }

// Ranks reach a call within 100 µs of each other.
uint64_t TimeAt(uint64_t position, std::minstd_rand& random) {
  return kStart + (position + 1) * kInterval + random() % 100'000;
}

void WriteInit(Output& out, uint64_t rank, uint64_t size) {
  const uint64_t time = kStart + kInterval;
  const std::string environment =
      "RANK=" + std::to_string(rank) + '\0' + "WORLD_SIZE=" + std::to_string(size) + '\0';
  out.Write(time, Process{"/usr/bin/python3", "/job", "python", environment});
  out.Write(time, Python{0x030900f0, 1});
  out.Write(time, Call{kInit, "ncclCommInitRankConfig", kNcclComm});
  out.Write(time, Call{kLoop, "ncclAllReduce", kNcclCall});
  Define(out, time, kInit, 12);
  Define(out, time, kLoop, 40);
  Define(out, time, kOdd, 57);
  out.Write(time, NcclInit{kInit, kInit, 1, NcclBirth::kById, 0x1d, size, rank});
  out.Write(time, NcclState{1, {kComm}, 0, size, rank, rank % kRanksPerHost + 1});
  out.Write(time, Acquire{.call = kInit, .stack = kInit, .key = {kComm}, .further = 1});
  out.Write(time, NcclReturn{});
}

void WriteCalls(Output& out, uint64_t rank, uint64_t collectives, uint64_t odd) {
  std::minstd_rand random(rank + 1);
  for (uint64_t position = 1; position <= collectives; ++position) {
    const uint64_t entered = TimeAt(position, random);
    out.Write(entered, NcclOperation{.call = kLoop,
                                     .stack = position == odd ? kOdd : kLoop,
                                     .comm = {kComm},
                                     .stream = {kStream},
                                     .operation = NcclOp::kAllReduce,
                                     .count = position == odd ? 1 : CountAt(position),
                                     .datatype = kFloat32});
    out.Write(entered + 10'000 + random() % 20'000, NcclReturn{});
  }
}

struct Outline {
  explicit Outline(uint64_t collectives) {
    for (uint64_t position = 1; position <= collectives; ++position) {
      const gputrace::NcclCall call = {CountAt(position), kLoop, 0, NcclOp::kAllReduce, kFloat32};
      calls.Append(call, 0);
      bytes += call.Bytes();
    }
    calls.Thin();
  }

  void Write(Output& out, uint64_t rank) const {
    std::minstd_rand random(rank + 1);
    uint64_t time = 0;
    for (const auto& point : calls.points()) {
      time = TimeAt(point.position, random);
      out.Write(time, NcclPoint{1, 0, point.position, point.hash, time, kLoop, NcclOp::kAllReduce,
                                point.call.count, kFloat32});
    }
    out.Write(time, NcclKeptTotal{1, kLoop, kLoop, NcclOp::kAllReduce, calls.length(), bytes});
  }

  gputrace::NcclSequence calls;
  uint64_t bytes = 0;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6 && argc != 7) return 2;
  const auto number = [&](int index) { return strtoull(argv[index], nullptr, 10); };
  const uint64_t hosts = number(2);
  const uint64_t collectives = number(3);
  const uint64_t odd_rank = number(4);
  const Outline outline(collectives);
  for (uint32_t host = 0; host < hosts; ++host) {
    const bool in_full = argc == 6 || host == 0 || host == odd_rank / kRanksPerHost;
    Output launcher(argv[1], host, kLauncher);
    launcher.Write(kStart + kInterval, Process{"/usr/bin/python3", "/job", "torchrun"});
    const uint64_t end = kStart + (collectives + 2) * kInterval;
    for (uint32_t local = 0; local < kRanksPerHost; ++local) {
      const uint64_t rank = host * kRanksPerHost + local;
      Output out(argv[1], host, 100 + local);
      WriteInit(out, rank, hosts * kRanksPerHost);
      if (in_full) {
        WriteCalls(out, rank, collectives, rank == odd_rank ? number(5) : 0);
      } else {
        outline.Write(out, rank);
      }
      launcher.Write(end, Ended{0, 100 + local, 1, SIGABRT});
    }
    launcher.Write(end, Exit{0, 1});
  }
}
