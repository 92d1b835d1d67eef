// Loads an artifact in a new process, and binds its one dimension to a run of values.
#include <fstream>

#include "cli/workload.hpp"
#include "serve.hpp"

namespace {

using bench::Json;
using namespace plait;

// The process's own memory, as against files that it has mapped.
int64_t private_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t kilobytes = 0;
  for (std::string word; status >> word && word != "RssAnon:";) {
  }
  status >> kilobytes;
  return kilobytes * 1024;
}

void measure(const Json& request) {
  const int64_t before = private_bytes();
  const cli::Stopwatch watch;
  const Runtime runtime("threadpool", request.at("threads"));
  const Plan plan = Plan::load(request.at("artifact").get<std::string>(), runtime);
  Json result = {{"load_ms", watch.elapsed_ms()}, {"private_bytes", private_bytes() - before}};

  if (request.contains("capacity")) set_cache_capacity(PLAIT_PROGRAM_CACHE, request["capacity"]);
  int64_t most_cached = 0;
  for (int64_t length = 1; length <= request.value("lengths", 0); ++length) {
    result["bind_seconds"].push_back(bench::seconds_of([&] { plan.bind({length}, runtime); }));
    most_cached = std::max(most_cached, cache_stats().bytes);
  }
  result["most_cached_bytes"] = most_cached;
  result["evictions"] = cache_stats().evictions;
  result["final_private_bytes"] = private_bytes() - before;
  bench::reply(result);
}

}  // namespace

int main() { return bench::guarded(measure); }
