#include "tools/views/mark_rows.h"

#include <algorithm>
#include <map>

#include "spdlog/fmt/fmt.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// A thread pool that is made anew for each batch has no end of threads.
constexpr size_t kMostThreads = 64;

// A mark of a series lasts until the next. The last one lasts to the end, unless that is more than
// a few turns away.
Row RowOfSeries(const MarkSeries& series, Time end) {
  constexpr Time kTurns = 3;
  Row row = {"marks: " + series.unit};
  const std::vector<Occurrence>& kept = series.kept;
  for (size_t i = 0; i < kept.size(); ++i) {
    Event& event = row.events.emplace_back(Event{kept[i].name, kept[i].time});
    if (i + 1 < kept.size()) {
      event.to = kept[i + 1].time;
      if (const uint64_t between = kept[i + 1].ordinal - kept[i].ordinal - 1; between != 0)
        event.name += fmt::format(" and {} more", Count(between));
    } else if ((end - event.from) / kTurns <=
               (event.from - kept[0].time) / static_cast<Time>(series.count() - 1)) {
      event.to = end;
    }
  }
  return row;
}

Event EventOfScope(const MarkSeries& series, const Occurrence& scope, Time end) {
  Event event = {scope.name, scope.time, std::min(scope.end, end)};
  if (scope.end == Occurrence::kOpen) event.details.emplace_back("ended", "never");
  if (scope.raised) event.details.emplace_back("ended", "by an exception");
  if (series.kept.size() < series.count()) {
    event.details.emplace_back(
        "thinned", fmt::format("number {} of {}", Count(scope.ordinal), Count(series.count())));
  }
  return event;
}

// Each goes in the first row that has room for it: within another, if they may nest.
void Deal(std::vector<Event> events, const std::string& name, bool nest, std::vector<Row>& rows) {
  std::ranges::stable_sort(events, {},
                           [](const Event& event) { return std::pair(event.from, -*event.to); });
  const size_t first = rows.size();
  std::vector<std::vector<Time>> open;  // For each row, the ends of its events, outermost first.
  for (Event& event : events) {
    size_t row = 0;
    for (; row < open.size(); ++row) {
      std::vector<Time>& ends = open[row];
      while (!ends.empty() && ends.back() <= event.from) ends.pop_back();
      if (ends.empty() || (nest && *event.to <= ends.back())) break;
    }
    if (row == open.size()) {
      open.emplace_back();
      rows.push_back({name});
    }
    open[row].push_back(*event.to);
    rows[first + row].events.push_back(std::move(event));
  }
}

}  // namespace

std::vector<Row> MarkRows(const Process& process, Time end) {
  std::vector<Row> rows;
  Row single = {"marks"};
  std::map<uint64_t, std::vector<Event>> by_thread;
  std::vector<Event> of_other_threads;
  std::vector<Event> of_tasks;
  for (const MarkSeries& series : process.marks) {
    if (series.of_scopes) {
      for (const Occurrence& scope : series.kept) {
        const bool own_row = by_thread.size() < kMostThreads || by_thread.contains(scope.thread);
        (scope.suspends ? of_tasks
         : own_row      ? by_thread[scope.thread]
                        : of_other_threads)
            .push_back(EventOfScope(series, scope, end));
      }
    } else if (series.count() > 1) {
      rows.push_back(RowOfSeries(series, end));
    } else {
      single.events.push_back({series.kept[0].name, series.kept[0].time});
    }
  }
  std::ranges::stable_sort(single.events, {}, &Event::from);
  if (!single.events.empty()) rows.push_back(std::move(single));
  for (auto& [thread, events] : by_thread) {
    Deal(std::move(events),
         thread == process.pid ? "scopes" : fmt::format("scopes of thread {}", thread), true, rows);
  }
  Deal(std::move(of_other_threads), "scopes of other threads", false, rows);
  Deal(std::move(of_tasks), "scopes of coroutines and generators", false, rows);
  return rows;
}

}  // namespace gputrace
