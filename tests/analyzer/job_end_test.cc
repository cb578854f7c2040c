// A report leads with how the job ended, and claims only what it looked at.
#include <csignal>

#include "tests/analyzer/scripted_report.h"
#include "tests/catch.h"
#include "tools/render/verdict.h"
#include "tools/views/comparison.h"
#include "tools/views/live_view.h"

namespace gputrace {
namespace {

constexpr std::string_view kAllClear = "No findings: nothing ran out, and nothing is leaking.";

class EndingJob : public ScriptedRun {
 public:
  explicit EndingJob(const std::string& program = "python")
      : monitor(Monitor()), job(Run(program, 10, 0)) {}

  Script& Run(const std::string& program, uint32_t pid, uint32_t parent = 10,
              const std::string& rank = "") {
    Script& script = Start(pid, parent);
    const std::string environment =
        rank.empty() ? "" : "RANK=" + rank + '\0' + "WORLD_SIZE=2" + '\0';
    script.Write(format::Process{.arguments = program + '\0', .environment = environment});
    if (program == "python" || program == "torchrun") script.Write(format::Python{0x030b0000, 1});
    return script;
  }

  void Kill(uint64_t pid, uint64_t signal) { monitor.Write(format::Ended{0, pid, 1, signal}); }

  std::string Prose(Subject subject = Subject::kEverything) {
    monitor.Write(format::MonitorEnd{});
    return ProseOf(*this, subject);
  }

  Script& monitor;
  Script& job;
};

#define CHECK_BEGINS(text, beginning) \
  CHECK((text).substr(0, std::string_view(beginning).size()) == (beginning))

TEST_CASE("A job that did not end well is not all clear") {
  const Subject subject = GENERATE(Subject::kEverything, Subject::kLeaks);
  EndingJob run;
  run.Wait(60 * kSecond);
  std::string lead;
  SECTION("an exit status") {
    run.job.Exit(3);
    lead = "The job failed: python (pid 10) exited with status 3 after 60 s. No ";
  }
  SECTION("a signal") {
    run.Kill(10, SIGSEGV);
    lead = "The job failed: python (pid 10) was killed by SIGSEGV";
  }
  SECTION("gone") {
    run.monitor.Write(format::Ended{0, 10});
    lead = "The job failed: python (pid 10) ended with no recorded exit";
  }
  SECTION("unknown") {
    lead = "How the job ended is not known: python (pid 10) has no recorded end";
  }
  const std::string prose = run.Prose(subject);
  CHECK_BEGINS(prose, lead);
  CHECK(prose.find("nothing ran out") == std::string::npos);
}

TEST_CASE("A job that is still running is judged so far") {
  EndingJob run;
  const Ledger ledger =
      Replay(run.Open(), {.is_running = [](const auto&) { return std::optional(true); }});
  ScriptedStacks stacks(ledger);
  const Report report = BuildReport(ledger, stacks, Subject::kEverything, false);
  CHECK_BEGINS(LeadOf(report), "The job had not ended: python (pid 10) is still running");
  CHECK(NoFindings(report) == "No findings so far.");
}

TEST_CASE("Helpers that are killed or fail do not make a job fail") {
  EndingJob run(GENERATE("python", "sh"));
  run.Run("python", 11);
  run.Run("python", 12);
  run.Run("python", 13, 1);  // Its parent was gone before it began.
  run.Run("which", 14).Exit(1);
  run.Wait(60 * kSecond);
  run.Kill(11, SIGTERM);
  run.Kill(12, SIGKILL);
  run.Kill(13, SIGKILL);
  const bool well = GENERATE(true, false);
  run.job.Exit(well ? 0 : 1);
  CHECK_BEGINS(run.Prose(), well ? kAllClear : "The job failed: ");
  CHECK(!ReportOf(run).end.first);
}

TEST_CASE("The rank that failed first is named, even if it was the last to be gone") {
  EndingJob run("torchrun");
  run.Run("python", 11, 10, "0");
  Script& culprit = run.Run("python", 12, 10, "1");
  culprit.Write(format::Teardown{});
  run.Kill(11, SIGABRT);
  run.Wait(kSecond);
  culprit.Exit(1);
  run.job.Exit(1);
  CHECK_BEGINS(
      run.Prose(),
      "The job failed: python (rank 1, pid 12) exited with status 1 after 1 s. Rank 0 only "
      "followed it. Then torchrun (pid 10) exited with status 1");
}

TEST_CASE("A rank that was started again and finished did not fail the job") {
  EndingJob run("torchrun");
  run.Run("python", 11, 10, "0").Exit(1);
  run.Run("python", 12, 10, "0").Exit(0);
  run.job.Exit();
  CHECK(ReportOf(run).end.state == JobEnd::State::kWell);
}

TEST_CASE("Of the tasks that a launcher started, one that failed speaks for the job") {
  EndingJob run;
  run.Run("python", 11, 1, "1").Exit(2);
  run.job.Exit();
  CHECK_BEGINS(run.Prose(), "The job failed: python (rank 1, pid 11) exited with status 2");
}

TEST_CASE("A wrapper does not hide how its program ended") {
  EndingJob run("sh");
  run.Run("python", 11);
  run.Wait(60 * kSecond);
  const auto [signal, status] =
      GENERATE(std::pair(SIGTERM, 124), std::pair(SIGKILL, 137), std::pair(SIGSEGV, 0));
  run.Kill(11, signal);
  run.job.Exit(status);
  CHECK_BEGINS(run.Prose(), "The job failed: python (pid 11) was killed by SIG");
}

TEST_CASE("The end comes before a note, and after an error") {
  EndingJob run;
  run.job.FailToOpen(1);
  const bool recovered = GENERATE(true, false);
  if (recovered) run.job.Open(3, 1);
  run.job.Exit(1);
  CHECK_BEGINS(run.Prose(), recovered ? "The job failed: python" : "ERROR Out of file descriptors");
}

TEST_CASE("A subject's report points to what was found on others") {
  EndingJob run;
  run.job.FailToOpen(1);
  run.job.Exit(1);
  CHECK(NoFindings(ReportOf(run, Subject::kShm))
            .ends_with("`gputrace report` has 1 error on something else."));
}

TEST_CASE("What was not looked at is not vouched for") {
  EndingJob run;
  SECTION("the heap") { run.job.Write(format::HeapSampler{}); }
  SECTION("a static program") {
    run.job.Write(format::Exec{run.job.Call("execve"), 11, {"/bin/static"}});
  }
  SECTION("the time before an attach") { run.job.Write(format::Attach{format::AttachWay::kArmed}); }
  run.job.Exit();
  CHECK_BEGINS(run.Prose(), "No findings in what was traced.");
  CHECK_BEGINS(run.Prose(Subject::kLeaks), "No leaks in what was traced.");
}

TEST_CASE("A run cannot clear a pile if it was brief, or was still adding to it") {
  EndingJob run;
  const Time step = GENERATE(10 * kMillisecond, 60 * kSecond);
  const bool piling = GENERATE(true, false);
  for (uint64_t fd = 3; fd < 11; ++fd) {
    run.job.Open(fd, 1);
    if (piling) run.Wait(step);
  }
  if (!piling) run.Wait(8 * step);
  run.job.Exit();
  CHECK_BEGINS(run.Prose(), piling || step < kSecond
                                ? "No findings: nothing ran out. The run was too short"
                                : kAllClear);
}

TEST_CASE("A comparison leads with the end of a bad run that has no error") {
  EndingJob good;
  EndingJob bad;
  good.job.Exit();
  bad.Kill(10, SIGSEGV);
  Comparison comparison = {.good = {ReportOf(good)}, .bad = {ReportOf(bad)}};
  comparison.good.report.traces = comparison.bad.report.traces = {"trace"};
  std::ostringstream out;
  RenderText(comparison, {}, out);
  CHECK_BEGINS(out.str(), "Bad run: The job failed: python (pid 10) was killed by SIGSEGV");
  CHECK(out.str().find("Good run:") == std::string::npos);
}

TEST_CASE("The live view tells of a rank that has died") {
  EndingJob run("torchrun");
  run.Run("python", 11, 10, "0");
  const bool died = GENERATE(true, false);
  if (died) run.Kill(11, SIGSEGV);
  Report report = ReportOf(run);
  report.traces = {"trace"};
  std::ostringstream out;
  RenderText(LiveView{}, report, {}, 40, out);
  CHECK((out.str().find("(rank 0, pid 11) was killed by SIGSEGV") != std::string::npos) == died);
}

#undef CHECK_BEGINS

}  // namespace
}  // namespace gputrace
