// Advice on a variable goes by what was in force at the failure.
#include "tools/diagnose/advice.h"

#include "tests/analyzer/scripted_report.h"
#include "tests/catch.h"
#include "tools/diagnose/limits/thread_cure.h"
#include "trace_format/gpu.h"

namespace gputrace {
namespace {

bool Advises(const std::string& advice, std::string_view words) {
  UNSCOPED_INFO(advice);
  return advice.find(words) != std::string::npos;
}

TEST_CASE("Blocking launches are advised unless they were on when CUDA started") {
  enum When { kNever, kInShell, kInScript, kInParent, kTooLate, kUndone, kAfterFailure };
  const When when =
      GENERATE(kNever, kInShell, kInScript, kInParent, kTooLate, kUndone, kAfterFailure);
  const format::Variable on = {"CUDA_LAUNCH_BLOCKING", "1"};
  ScriptedRun run;
  Script& parent = run.Start(9);
  if (when == kInParent) parent.Write(on);
  Script& job = run.Start(run.Fork(parent, 10));
  job.Write(format::Process{
      .environment = when == kInShell || when == kUndone ? "CUDA_LAUNCH_BLOCKING=1" : ""});
  if (when == kInScript) job.Write(on);
  if (when == kUndone) job.Write(format::Variable{on.name, ""});
  job.Write(format::Acquire{
      job.Call("retain", format::kContext), job.Line(1), {1}, format::GpuTraits{1}.Packed()});
  if (when == kTooLate) job.Write(on);
  job.Write(format::Refuse{job.Call("cuLaunchKernel", format::kCudaCall), job.Line(2), 700});
  if (when == kAfterFailure) job.Write(on);
  job.Exit(1);
  if (GENERATE(false, true)) REQUIRE(FoldSoFar(run));
  const bool in_force = when == kInShell || when == kInScript || when == kInParent;
  CHECK(Advises(ReportOf(run).findings.at(0).advice.at(0),
                in_force           ? "Launches were blocking"
                : when == kTooLate ? "too late"
                                   : "Rerun with CUDA_LAUNCH_BLOCKING=1"));
}

TEST_CASE("No library is told to be set as it already was") {
  const Process plain;
  Process set;
  for (const auto& [name, value] :
       {std::pair("NCCL_DEBUG", "info"), std::pair("CUDNN_LOGLEVEL_DBG", "3"),
        std::pair("CUDA_MODULE_LOADING", "LAZY"),
        std::pair("XLA_PYTHON_CLIENT_PREALLOCATE", "false"), std::pair("MALLOC_ARENA_MAX", "2")}) {
    set.changed_variables[name] = {{5, value}};
  }
  CHECK(Advises(AdviseNcclLog(plain, 9, 7, "why"), "Rerun with NCCL_DEBUG"));
  CHECK(Advises(AdviseNcclLog(set, 9, 7, "why"), "in the job's log"));
  CHECK(Advises(AdviseNcclLog(set, 9, 3, "why"), "too late"));
  CHECK(Advises(AdviseCudnnLog(plain, 9), "Rerun with"));
  CHECK(!Advises(AdviseCudnnLog(set, 9), "Rerun with"));
  CHECK(Advises(AdviseLazyLoading(plain, 9), "=LAZY"));
  CHECK(!Advises(AdviseLazyLoading(set, 9), "=LAZY"));
  CHECK(Advises(AdviseXlaPool(plain, 9, 7), "Set XLA_PYTHON_CLIENT_PREALLOCATE"));
  CHECK(!Advises(AdviseXlaPool(set, 9, 7), "PREALLOCATE"));
  CHECK(Advises(AdviseXlaPool(set, 9, 3), "too late"));
  CHECK(!HasFewArenas(set));
  set.environment["MALLOC_ARENA_MAX"] = "2";
  CHECK(HasFewArenas(set));
}

TEST_CASE("The cure for a pool of threads starts from the size that it was given") {
  Ledger ledger;
  Process& process = ledger.processes.emplace_back();
  StackTable& table = ledger.stacks;
  const uint32_t frame =
      table.native_frames.Add({.code = table.libraries.Add({"/opt/lib/libgomp.so.1"})});
  const Holder pool = {.what = "thread", .stack = table.stacks.Add({.native = frame})};
  ScriptedStacks stacks(ledger);
  const Blame blame(ledger, stacks);
  CHECK(Advises(ThreadCure(blame, pool), "Set OMP_NUM_THREADS"));
  process.environment["OMP_NUM_THREADS"] = "64";
  CHECK(Advises(ThreadCure(blame, pool), "Lower OMP_NUM_THREADS from 64"));
  process.changed_variables["OMP_NUM_THREADS"] = {{0, "1"}};
  CHECK(Advises(ThreadCure(blame, pool), "before the first import"));
}

}  // namespace
}  // namespace gputrace
