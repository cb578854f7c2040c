#include <sys/file.h>

#include <csignal>
#include <iostream>
#include <map>

#include "spdlog/fmt/fmt.h"
#include "tools/cli/analysis.h"
#include "tools/cli/progress.h"
#include "tools/cli/under_launcher.h"
#include "tools/pack/pack_writer.h"
#include "tools/pack/pending_file.h"
#include "tools/read/pack_reader.h"
#include "tools/read/run_files.h"
#include "tools/render/render.h"
#include "tools/system/proc.h"
#include "tools/words/wording.h"
#include "trace_format/spool.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

std::string Component(std::string_view name) {
  format::FileName out;
  format::AppendComponent(out, name);
  return std::string(out.view());
}

std::string HostOf(const TraceFile& file) { return std::string(format::HostOf(file.header)); }

// The folder that the file lies in, or the name of its pack without the host.
std::string RunOf(const TraceFile& file) {
  std::error_code error;
  const fs::path folder = fs::absolute(file.path, error).lexically_normal().parent_path();
  if (!file.packed) return folder.filename();
  const std::string stem = folder.stem();
  const std::string host = "-" + Component(HostOf(file));
  return stem.substr(0, stem.size() - (stem.ends_with(host) ? host.size() : 0));
}

bool NamesFolder(const fs::path& output) {
  std::error_code error;
  return fs::exists(output, error) ? fs::is_directory(output, error) : !output.has_extension();
}

// The files of each pack that is to be written, by its path.
std::map<fs::path, Trace> Plan(const Trace& trace, const fs::path& output, bool one_of_many) {
  std::map<std::string, fs::path> paths;  // By host.
  std::map<fs::path, Trace> packs;
  for (const TraceFile& file : trace.files) {
    const auto [path, added] = paths.try_emplace(HostOf(file), output);
    if (added && NamesFolder(output)) {
      path->second /= Component(fmt::format("{}-{}{}", RunOf(file), HostOf(file), pack::kSuffix));
    } else if (added && one_of_many) {
      path->second.replace_filename(Component(fmt::format(
          "{}-{}{}", output.stem().string(), HostOf(file), output.extension().string())));
    }
    Trace& pack =
        packs.try_emplace(path->second, Trace{{}, {}, trace.gaps, trace.saved_names}).first->second;
    pack.files.push_back(file);
    if (!file.packed && file.header.writer == format::Writer::kProcess) {
      pack.files.back().running = IsRunning(file.header);
    }
  }
  return packs;
}

// A fold would free records whose new place is in a checkpoint that the pack does not have. This
// holds off those of the monitors on this machine, and waits for one that is under way.
std::vector<File> PauseFolding(const Trace& trace) {
  std::vector<File> locks;
  for (const TraceFile& file : trace.files) {
    if (file.packed || file.header.writer != format::Writer::kMonitor ||
        IsRunning(file.header) != true)
      continue;
    format::FileName place;
    format::AppendPlace(place, file.header);
    const fs::path run = file.path.parent_path();
    const fs::path spool = SpoolOf(run / fmt::format("{}{}", place.view(), format::kSpoolSuffix));
    locks.emplace_back((spool.empty() ? run : spool) / (place << ".lock").view(),
                       O_RDONLY | O_CREAT | O_NOFOLLOW);
    flock(locks.back().fd(), LOCK_SH);
  }
  return locks;
}

// Whether another task of this host has just made the same pack.
bool Holds(const fs::path& path, const Trace& trace) {
  Trace packed;
  return pack::ReadPack(path, packed).ok() && packed.gaps == trace.gaps &&
         std::ranges::equal(packed.files, trace.files, [](const TraceFile& a, const TraceFile& b) {
           return a.path.filename() == b.path.filename() && a.header.end == b.header.end &&
                  a.running != true;
         });
}

int Write(const fs::path& path, const Trace& trace, bool one_of_many, std::vector<File> locks) {
  const auto fail = [&](const absl::Status& problem) {
    return Fail(fmt::format("cannot write {}: {}.", path.string(), std::string(problem.message())));
  };
  std::error_code error;
  if (fs::exists(path, error) &&
      !(fs::is_regular_file(path, error) && (pack::IsPack(path) || fs::is_empty(path, error)))) {
    return fail(absl::AlreadyExistsError("it exists, and is not a pack"));
  }
  pack::PendingFile out(path);
  if (const absl::Status status = out.Begin(); !status.ok()) return fail(status);
  if (one_of_many && Holds(path, trace)) return 0;
  const auto packed = [&] {
    const Progress progress("Packing", trace, 2);  // To copy it, and to find what needs names.
    return pack::WritePack(trace, RunOf(trace.files[0]), out.file(), out.path(), std::move(locks));
  }();
  if (!packed.ok()) return fail(packed.status());
  if (const absl::Status status = out.Commit(); !status.ok()) return fail(status);

  for (const std::string& gap : trace.gaps) Say(gap);
  for (const std::string& gap : packed->unnamed) Say(gap);
  const auto processes =
      std::ranges::count(trace.files, format::Writer::kProcess,
                         [](const TraceFile& file) { return file.header.writer; });
  const auto running = std::ranges::count(trace.files, true, &TraceFile::running);
  Say(fmt::format("packed {}{}, from {} to {}.", Count(processes, "process"),
                  running == 0 ? "" : fmt::format(" ({} still running)", Count(running)),
                  Bytes(packed->trace_size), Bytes(packed->size)));
  std::cout << Printable(path.string()) << std::endl;
  return 0;
}

int Pack(CommandLine& line) {
  ReportOptions options;
  bool this_host = false;
  AddTraces(line, options);
  line.Text("-o,--output", "FILE|DIR", options.output, "A file, or a folder (default: this one)");
  line.Flag("--this-host", this_host, "Only what this host wrote, as under a launcher");
  if (const auto status = line.Parse()) return *status;
  std::signal(SIGXFSZ, SIG_IGN);
  const bool one_of_many = IsOneOfMany();
  const bool own_part = one_of_many || this_host;
  const std::string host = own_part ? OwnHost() : "";
  auto trace = Open({.traces = options.traces, .host = host});
  std::vector<File> locks = trace.ok() ? PauseFolding(*trace) : std::vector<File>();
  if (!locks.empty()) trace = OpenTrace(trace->names, host);
  // A launcher would kill the other hosts' tasks if this one failed.
  if (one_of_many && absl::IsNotFound(trace.status())) {
    Say(fmt::format("nothing to pack on {}: {}", OwnHost(), std::string(trace.status().message())));
    return 0;
  }
  if (!trace.ok()) return Fail(trace.status());
  int status = 0;
  const auto packs = Plan(*trace, options.output, own_part);
  for (const auto& [path, part] : packs) {
    const bool last = path == packs.rbegin()->first;
    status = std::max(status, Write(path, part, one_of_many,
                                    last ? std::exchange(locks, {}) : std::vector<File>()));
  }
  return status;
}

}  // namespace

const Command kPackCommand = {"pack", "One small file for each host, which opens anywhere",
                              "[TRACE...]",
                              "gputrace pack -o bug.gtpack\n"
                              "srun --ntasks-per-node 1 gputrace pack -o /shared/packs",
                              Pack};

}  // namespace gputrace
