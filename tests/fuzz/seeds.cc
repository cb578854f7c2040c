// Usage: fuzz_seeds RUN | PACK     prints the fuzzer's input for it
//        fuzz_seeds --make FOLDER  writes runs there with what needs a GPU or a cluster to record
#include <iostream>

#include "tests/analyzer/random_job.h"
#include "tests/analyzer/scripted_nccl.h"
#include "tests/fuzz/inputs.h"

namespace gputrace {
namespace {

void Keep(ScriptedRun& run, const std::filesystem::path& folder) {
  run.Open();
  std::filesystem::copy(run.folder(), folder);
}

void MakeRuns(const std::filesystem::path& folder) {
  constexpr int kJobs = 8;
  constexpr int kSteps = 60;
  for (int seed = 0; seed < kJobs; ++seed) {
    RandomJob job(seed);
    for (int step = 0; step < kSteps; ++step) job.Step();
    Keep(job.run(), folder / ("random-" + std::to_string(seed)));
  }
  for (const bool differs : {false, true}) {
    ScriptedJob job(3);
    job.Train(2);
    job[0].Call({.count = differs ? 7U : 8U});
    job[1].Call({.count = 8});
    job[2].Exit();
    job.Wait(60 * kSecond);
    job[0].End(format::NcclAction::kAbort);
    job[1].Kill(SIGKILL);
    Keep(job, folder / (differs ? "ranks-differ" : "rank-leaves"));
  }
}

}  // namespace
}  // namespace gputrace

int main(int argc, char** argv) {
  if (argc == 3 && argv[1] == std::string_view("--make")) {
    gputrace::MakeRuns(argv[2]);
    return 0;
  }
  if (argc != 2) return 2;
  const std::filesystem::path path = argv[1];
  std::cout << (is_directory(path) ? gputrace::fuzz::InputOfRun(path)
                                   : gputrace::fuzz::InputOfPack(path));
}
