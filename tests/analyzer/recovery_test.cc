// A refusal that the job got over is not why it ended later, and one that it died of still is.
#include <csignal>

#include "tests/analyzer/scripted_report.h"
#include "tests/catch.h"
#include "trace_format/gpu.h"
#include "trace_format/limited.h"

namespace gputrace {
namespace {

class RefusedJob : public ScriptedRun {
 public:
  static constexpr uint32_t kPid = 10;
  static constexpr uint64_t kGiB = 1 << 30;

  RefusedJob() : monitor(Monitor()), job(Start(kPid)) {
    On(kPid);
    job.Write(format::Limits{.fds = 64, .hard_fds = 64, .address_space = kGiB});
    job.Write(format::GpuDevice{1, {"card"}, 8 * kGiB, 1});
  }

  void On(uint64_t thread) { job.Write(format::Thread{thread}); }
  void Kill(uint64_t signal) { monitor.Write(format::Ended{0, kPid, 1, signal}); }

  // A stack with no Python frames, in the caching allocator.
  uint64_t InCache(uint8_t place) {
    const uint64_t id = 200 + place;
    const std::string frame = {1, static_cast<char>(place)};
    job.Write(format::Module{1, "/site-packages/torch/lib/libc10_cuda.so"});
    job.Write(format::Frames{.id = id, .frames = {frame}});
    job.Write(format::Stack{.id = id, .native = id});
    return id;
  }

  void RefuseOnCard(std::string_view resource, uint64_t stack, uint64_t size = kGiB) {
    job.Write(format::GpuSpace{1, 8 * kGiB, 0});
    job.Write(format::Refuse{.call = CallFor(resource),
                             .stack = stack,
                             .error = format::kCudaOutOfMemory,
                             .size = size,
                             .device = 1});
  }
  void GetOnCard(std::string_view resource, uint64_t stack, uint64_t size = kGiB) {
    job.Write(format::Acquire{
        CallFor(resource), stack, {++blocks_ * 8 * kGiB}, format::GpuTraits{1}.Packed(), size});
  }

  void RefuseShm() {
    job.Write(format::ShmSpace{kShmDevice, 1 << 20, 0});
    job.Write(format::Refuse{.call = job.Call("fallocate", format::kShm),
                             .stack = job.Line(1),
                             .error = ENOSPC,
                             .size = 4096,
                             .device = kShmDevice});
  }

  // Steps of 100 ms, each of which briefly uses a file or a mapping.
  void Train(int steps, bool with_files) {
    for (int step = 0; step < steps; ++step) {
      Wait(100 * kMillisecond);
      with_files ? job.Open(3, 20) : job.Map(kGiB, 4096, 20);
      with_files ? job.Close(3) : job.Unmap(kGiB, 4096);
    }
  }

  std::string Kinds() { return KindsOf(ReportOf(*this)); }

  Script& monitor;
  Script& job;

 private:
  uint64_t CallFor(std::string_view resource) {
    return job.Call("get " + std::string(resource), resource);
  }

  uint64_t blocks_ = 0;
};

TEST_CASE("A tensor that the allocator found after all is a recovery, on any thread") {
  RefusedJob run;
  run.On(11);
  run.RefuseOnCard(format::kGpuMemory, run.InCache(1));
  run.GetOnCard(format::kTensor, run.InCache(2), 512);
  GENERATE(true, false) ? run.Kill(SIGTERM) : run.job.Exit(1);
  CHECK(run.Kinds() == "note gpu-oom");
}

TEST_CASE("A tensor is no recovery for another thread, or for another library") {
  RefusedJob run;
  const bool other_thread = GENERATE(true, false);
  run.RefuseOnCard(format::kGpuMemory, other_thread ? run.InCache(1) : run.job.Line(1));
  if (other_thread) run.On(11);
  run.GetOnCard(format::kTensor, run.InCache(2), 512);
  run.job.Exit(1);
  CHECK(run.Kinds() == "error gpu-oom");
}

TEST_CASE("A retry from another place is a recovery, and a smaller request on the way out is not") {
  RefusedJob run;
  const bool retry = GENERATE(true, false);
  run.RefuseOnCard(format::kGpuMemory, run.job.Line(1));
  run.GetOnCard(format::kGpuMemory, run.job.Line(2), retry ? RefusedJob::kGiB : 2 << 20);
  run.job.Exit(1);
  CHECK(run.Kinds() == (retry ? "note gpu-oom" : "error gpu-oom"));
}

TEST_CASE("PyTorch has emptied its cache only if it asked the driver again") {
  RefusedJob run;
  const int requests = GENERATE(1, 2);
  run.GetOnCard(format::kTensor, run.InCache(3), 512);
  run.GetOnCard(format::kGpuMemory, run.InCache(1), 7 * RefusedJob::kGiB);
  for (int request = 1; request <= requests; ++request)
    run.RefuseOnCard(format::kGpuMemory, run.InCache(request));
  run.RefuseOnCard(format::kTensor, run.InCache(4));
  run.job.Exit(1);
  const Finding finding = ReportOf(run).findings.at(0);
  CHECK(finding.Is(causes::kIdleCache));
  CHECK((finding.advice.at(0).find("empty_cache()") != std::string::npos) == (requests == 1));
  CHECK(finding.card->releasable == (requests == 1 ? 7 * RefusedJob::kGiB : 0));
}

TEST_CASE("A job that goes on opening files elsewhere got over the lack of fds") {
  RefusedJob run;
  run.On(GENERATE(RefusedJob::kPid, 11U));
  run.job.FailToOpen(1);
  run.On(RefusedJob::kPid);
  run.Train(6, true);
  if (GENERATE(false, true)) REQUIRE(FoldSoFar(run));
  run.On(RefusedJob::kPid);  // Each segment of a trace names its thread.
  run.Train(6, true);
  run.job.Exit(1);
  CHECK(run.Kinds() == "note fd-exhaustion");
}

TEST_CASE("What a dying or hanging job still does is no recovery") {
  RefusedJob run;
  run.job.FailToOpen(1);
  SECTION("a traceback opens many files at once") {
    for (int file = 0; file < 50; ++file) run.job.Open(3, 20);
    run.job.Exit(1);
  }
  SECTION("a checkpoint is saved on the way out") {
    run.Train(100, false);
    run.job.Exit(1);
  }
  SECTION("a logger's thread goes on") {
    run.On(11);
    run.Train(600, true);
    run.Kill(SIGTERM);
  }
  SECTION("the interpreter shuts down slowly") {
    run.job.Write(format::Teardown{});
    run.Train(600, true);
    run.job.Exit(1);
  }
  CHECK(run.Kinds() == "error fd-exhaustion");
}

TEST_CASE("A job that did without what it was refused did not end of that") {
  const bool stopped = GENERATE(true, false);
  RefusedJob run;
  std::string expected;
  SECTION("shared memory") {
    run.RefuseShm();
    expected = "warning shm-exhaustion";
  }
  SECTION("a tensor") {
    run.RefuseOnCard(format::kTensor, run.job.Line(1));
    expected = "warning gpu-oom";
  }
  SECTION("address space") {
    run.job.Write(format::Refuse{run.job.Call("mremap", format::kMapping), run.job.Line(1), ENOMEM,
                                 2 * RefusedJob::kGiB});
    run.job.Write(format::Usage{.mappings = 10, .max_mappings = 65530, .address_space = 4096});
    expected = "note limit";
  }
  SECTION("a thread") {
    run.job.Write(format::Refuse{run.job.Call("pthread_create", format::kThread), run.job.Line(1),
                                 EAGAIN, 4096});
    expected = "note limit";
  }
  run.Train(stopped ? 12 : 310, false);
  stopped ? run.Kill(SIGTERM) : run.job.Exit(1);
  CHECK(run.Kinds() == expected);
}

TEST_CASE("Only a helper thread can have dropped a batch between two tries") {
  RefusedJob run;
  const bool helper = GENERATE(true, false);
  if (helper) run.On(11);
  run.RefuseShm();
  run.job.Write(format::Recover{run.job.Call("fallocate", format::kShm)});
  run.job.Exit(1);
  CHECK(run.Kinds() == (helper ? "warning shm-exhaustion" : "note shm-exhaustion"));
}

TEST_CASE("A failed probe of CUDA is not why a job was stopped") {
  RefusedJob run;
  run.job.Write(
      format::Refuse{run.job.Call("cuMemHostRegister", format::kPinnedMemory), run.job.Line(1), 1});
  const bool stopped = GENERATE(true, false);
  stopped ? run.Kill(SIGTERM) : run.job.Exit(1);
  CHECK(run.Kinds() == (stopped ? "" : "error api-error"));
}

}  // namespace
}  // namespace gputrace
