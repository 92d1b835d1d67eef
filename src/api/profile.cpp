// An execution's step times, as a table and as a trace.
#include <cstdio>

#include "api/boundary.hpp"
#include "api/plan.hpp"
#include "api/report.hpp"

using namespace plait;
using namespace plait::api;

namespace {

using Times = std::span<const plait_step_time>;

std::string as_table(const Json& steps, Times times) {
  double total = 0;
  for (const plait_step_time& time : times) total += time.duration_us;
  std::string out = " step    start_us     time_us   share  kind        what\n";
  char cells[1024];
  for (size_t i = 0; i < times.size(); ++i) {
    const Json& step = steps[i];
    std::snprintf(cells, sizeof cells, "%5zu %11.1f %11.1f %6.1f%%  %-10s  ", i, times[i].start_us,
                  times[i].duration_us, total > 0 ? 100 * times[i].duration_us / total : 0.0,
                  step["kind"].get<std::string>().c_str());
    out += text(cells, printable(step["what"].get<std::string>()), " [", op_labels(step["ops"]),
                "]\n");
  }
  std::snprintf(cells, sizeof cells, "total %23.1f\n", total);
  return out + cells;
}

// The Trace Event format. Steps that overlap go on tracks of their own.
std::string as_trace(const Json& steps, Times times) {
  Json events = Json::array();
  std::vector<double> track_ends;
  for (size_t i = 0; i < times.size(); ++i) {
    const auto [start, duration] = times[i];
    size_t track = 0;
    while (track < track_ends.size() && track_ends[track] > start + 1e-3) ++track;
    track_ends.resize(std::max(track_ends.size(), track + 1));
    track_ends[track] = start + duration;
    events.push_back(
        {{"name", steps[i]["what"]},
         {"cat", steps[i]["kind"]},
         {"ph", "X"},
         {"ts", start},
         {"dur", duration},
         {"pid", 0},
         {"tid", track},
         {"args", {{"step", i}, {"kernel", steps[i]["kernel"]}, {"ops", steps[i]["ops"]}}}});
  }
  return formats::print_json({{"traceEvents", std::move(events)}, {"displayTimeUnit", "ns"}}) +
         "\n";
}

}  // namespace

plait_status plait_plan_format_profile(const plait_plan* plan, const plait_step_time* times,
                                       size_t count, plait_format format, char** text) {
  return produce(text, [&] {
    const Json steps = describe_steps(deref(plan, "the plan"));
    require(count == steps.size(), "the plan has ", steps.size(), " steps, but got ", count,
            " times");
    require(format == PLAIT_FORMAT_TEXT || format == PLAIT_FORMAT_JSON,
            "a profile is formatted as text or JSON");
    const Times list = span_of_argument(times, count, "the list of times");
    return export_text(format == PLAIT_FORMAT_TEXT ? as_table(steps, list) : as_trace(steps, list));
  });
}
