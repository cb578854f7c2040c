#include "tools/cli/output.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <iostream>

#include "spdlog/fmt/fmt.h"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"
#include "tools/cli/private_file.h"
#include "tools/cli/terminal.h"
#include "tools/read/setting.h"

namespace gputrace {
namespace {

constexpr int kBySignal = 128;

// No standard stream takes an fd, or creates a file with a given mode.
class FileBuffer : public std::streambuf {
 public:
  explicit FileBuffer(File file) : file_(std::move(file)) { Restart(); }
  bool ok() const { return file_.ok(); }

 protected:
  int sync() override {
    for (const char* at = pbase(); at < pptr();) {
      const ssize_t put = write(file_.fd(), at, pptr() - at);
      if (put < 0 && errno != EINTR) return -1;
      at += std::max<ssize_t>(put, 0);
    }
    Restart();
    return 0;
  }

  int_type overflow(int_type c) override {
    if (sync() != 0) return traits_type::eof();
    return c == traits_type::eof() ? 0 : sputc(traits_type::to_char_type(c));
  }

 private:
  void Restart() { setp(bytes_.data(), bytes_.data() + bytes_.size()); }

  File file_;
  std::array<char, 16 << 10> bytes_ = {};
};

}  // namespace

int WriteTo(const ReportOptions& options, int fallback,
            const std::function<void(std::ostream&)>& write) {
  const std::string& path = options.output;
  FileBuffer buffer(path.empty() ? File() : OpenPrivately(path));
  std::ostream file(buffer.ok() ? &buffer : nullptr);
  std::ostream& out = !path.empty() ? file : fallback == STDERR_FILENO ? std::clog : std::cout;
  if (out) write(out);
  if (out.flush()) return 0;
  if (errno == EPIPE) return kBySignal + SIGPIPE;  // The reader has had enough, as `head` does.
  return Fail(fmt::format("cannot write {}: {}.", path.empty() ? "the report" : path,
                          std::strerror(errno)));
}

TextStyle StyleFor(const ReportOptions& options, int fallback) {
  TextStyle style = {.stacks = options.stacks, .all = options.all};
  const Terminal terminal(options.output.empty() ? fallback : -1);
  style.colour = options.colour == "always" ||
                 (options.colour == "auto" && terminal.Capable() && Setting("NO_COLOR").empty());
  style.columns = terminal.Columns().value_or(style.columns);
  return style;
}

void Say(std::string_view message) {
  static spdlog::logger diagnostics = [] {
    spdlog::logger logger("gputrace", std::make_shared<spdlog::sinks::stderr_sink_st>());
    logger.set_pattern("%n: %v");
    return logger;
  }();
  diagnostics.error("{}", Printable(message));
}

int Fail(std::string_view message) {
  Say(message);
  return kBadUsage;
}

int Fail(const absl::Status& problem) { return Fail(std::string(problem.message())); }

}  // namespace gputrace
