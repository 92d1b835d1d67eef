// Seeded random graphs, compared with the reference under each runtime and instruction set.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "support/harness.hpp"
#include "support/random_graph.hpp"
#include "support/scale.hpp"
#include "threading/runtimes.hpp"

using namespace plait;
using namespace plait::testing;

namespace {

void check_seeds(int first, int count, std::initializer_list<threading::Kind> runtimes) {
  const std::vector<Isa> isas = available_isas();
  for (int seed = first; seed < first + case_count(count); ++seed) {
    const auto [graph, inputs] = random_graph(seed);
    const Options options{.nthr = 1 + seed % 5,
                          .isa = isas[seed % isas.size()],
                          .fuse = seed % 11 != 0,
                          .in_order = seed % 7 != 0};
    const Plan plan = compile_for_cpu(graph, options);
    const Tensors actual = run(plan, inputs);
    std::string fault = difference(actual, run_reference(graph, inputs), 0);
    for (const threading::Kind kind : runtimes) {
      fault += difference(run(plan, inputs, threading::shared_runtime(kind)), actual, 0);
    }
    if (!fault.empty())
      FAIL_CHECK("seed " << seed << ": " << fault << "\n"
                         << steps_of(plan) << "\n"
                         << print(graph));
    REQUIRE(fault.empty());
  }
}

}  // namespace

TEST_CASE("random graphs give the reference's results on a thread pool") {
  check_seeds(0, 1200, {threading::Kind::threadpool});
}

TEST_CASE("random graphs give the same bits under OpenMP and oneTBB", "[uninstrumented]") {
  check_seeds(1 << 20, 200, {threading::Kind::omp, threading::Kind::tbb});
}
