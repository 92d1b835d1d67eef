// An execution's step times, as a table and as a trace.
#include <cstdio>

#include "api/boundary.hpp"
#include "api/report.hpp"

using namespace plait;
using namespace plait::api;

namespace {

using Times = std::span<const plait_step_time>;

std::string as_table(const std::vector<StepView>& steps, Times times) {
  double total = 0;
  for (const plait_step_time& time : times) total += time.duration_us;
  std::string out = " step    start_us     time_us   share  kind        what\n";
  char cells[1024];
  for (size_t i = 0; i < times.size(); ++i) {
    std::snprintf(cells, sizeof cells, "%5zu %11.1f %11.1f %6.1f%%  %-10s  ", i, times[i].start_us,
                  times[i].duration_us, total > 0 ? 100 * times[i].duration_us / total : 0.0,
                  std::string(name_of(steps[i].report.kind)).c_str());
    out += text(cells, steps[i].report.what, " [", label_of(steps[i].ops), "]\n");
  }
  std::snprintf(cells, sizeof cells, "total %23.1f\n", total);
  return out + cells;
}

// The Trace Event format. Steps that overlap go on tracks of their own.
std::string as_trace(const std::vector<StepView>& steps, Times times) {
  formats::JsonWriter json;
  json.open('{').key("displayTimeUnit").put("ns").key("traceEvents").open('[');
  std::vector<double> track_ends;
  for (size_t i = 0; i < times.size(); ++i) {
    const auto [start, duration] = times[i];
    size_t track = 0;
    while (track < track_ends.size() && track_ends[track] > start + 1e-3) ++track;
    track_ends.resize(std::max(track_ends.size(), track + 1));
    track_ends[track] = start + duration;
    json.open('{')
        .key("name")
        .put(steps[i].report.what)
        .key("cat")
        .put(name_of(steps[i].report.kind));
    json.key("ph").put("X").key("ts").put(start).key("dur").put(duration);
    json.key("pid").put(0).key("tid").put(track).key("args").open('{').key("step").put(i);
    put_step_members(steps[i], json);
    json.close('}').close('}');
  }
  return json.close(']').close('}').text() + "\n";
}

}  // namespace

plait_status plait_plan_format_profile(const plait_plan* plan, const plait_step_time* times,
                                       size_t count, plait_format format, char** text) {
  return produce(text, [&] {
    Ops ops;
    for (const graph::Op& op : deref(plan, "the plan").graph->source().graph.ops)
      ops.push_back(&op);
    const std::vector<StepView> steps = steps_of(plan->executable(), ops);
    require(count == steps.size(), "the plan has ", steps.size(), " steps, but got ", count,
            " times");
    require(format == PLAIT_FORMAT_TEXT || format == PLAIT_FORMAT_JSON,
            "a profile is formatted as text or JSON");
    const Times list = span_of_argument(times, count, "the list of times");
    return export_text(format == PLAIT_FORMAT_TEXT ? as_table(steps, list) : as_trace(steps, list));
  });
}
