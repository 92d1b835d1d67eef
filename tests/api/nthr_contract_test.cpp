#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <thread>

#include "api/fixtures.hpp"

namespace plait::fixtures {
namespace {

// A host's pool that runs the tasks backwards on the calling thread, and keeps count.
struct ReversedPool {
  int size = 5, asked = 0, most_tasks = 0, result = 0;

  Runtime runtime() {
    const auto thread_count = [](void* self) {
      ++static_cast<ReversedPool*>(self)->asked;
      return static_cast<ReversedPool*>(self)->size;
    };
    const auto parallel_for = [](void* self, int tasks, void (*task)(void*, int), void* argument) {
      auto& pool = *static_cast<ReversedPool*>(self);
      pool.most_tasks = std::max(pool.most_tasks, tasks);
      while (pool.result == 0 && tasks-- > 0) task(argument, tasks);
      return pool.result;
    };
    return Runtime(plait_threadpool{this, thread_count, parallel_for});
  }
};

// Filled with a pattern, at an odd address, between guard bytes.
class GuardedScratchpad {
 public:
  explicit GuardedScratchpad(const Plan& plan)
      : bytes_(plan.scratchpad_bytes() + 2 * kGuard, '\xEE') {}
  void* data() { return bytes_.data() + kGuard; }
  bool guards_are_intact() const {
    const std::string guard(kGuard, '\xEE');
    return bytes_.starts_with(guard) && bytes_.ends_with(guard);
  }

 private:
  static constexpr size_t kGuard = 4097;
  std::string bytes_;
};

void check_same_bits(std::initializer_list<const char*> kinds) {
  const int nthr = GENERATE(1, 2, 3, 8);
  const std::tuple<Graph, const char*> cases[] = {{attention(70, 130), "fused"},
                                                  {attention(70, 130), "decomposed"},
                                                  {attention(1, 1500), "automatic"},
                                                  {mlp(150), "automatic"}};
  for (const auto& [graph, method] : cases) {
    const Plan plan = compile(graph, Options().nthr(nthr).set("attention", method));
    REQUIRE(plan.nthr() == nthr);
    const Call call(plan);
    const Bits expected = call.run(plan, Runtime("seq"));
    const auto check_on = [&](const Runtime& runtime) {
      GuardedScratchpad scratchpad(plan);
      CHECK((call.run(plan, runtime, scratchpad.data()) == expected));
      CHECK(scratchpad.guards_are_intact());
    };
    for (const char* kind : kinds) {
      for (const int threads : {1, 2, 16}) {
        CAPTURE(nthr, method, kind, threads);
        check_on(Runtime(kind, threads));
      }
    }
    ReversedPool pool;
    check_on(pool.runtime());
    CHECK(pool.most_tasks <= nthr);
  }
}

TEST_CASE("A plan gives the same bits on thread pools of any size and order") {
  check_same_bits({"threadpool"});
}

TEST_CASE("A plan gives the same bits under OpenMP and oneTBB", "[uninstrumented]") {
  check_same_bits({"omp", "tbb"});
}

TEST_CASE("Compiling asks the runtime for nthr, and executing never does") {
  ReversedPool pool;
  const Runtime runtime = pool.runtime();
  const Graph graph = attention(256, 256);
  const Plan plan = compile(graph, {}, runtime);
  CHECK(plan.nthr() == 5);
  pool = {.size = 2};
  run(plan, runtime);
  CHECK(pool.asked == 0);
  CHECK((pool.most_tasks > 2 && pool.most_tasks <= 5));

  const Plan smaller = compile(graph, {}, runtime);
  CHECK(smaller.nthr() == 2);
  CHECK(smaller.scratchpad_bytes() < plan.scratchpad_bytes());
}

TEST_CASE("Four threads execute one plan at once") {
  const Plan plan = compile(mlp(150), Options().nthr(3));
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads;
    for (int seed = 0; seed < 4; ++seed) {
      Call call(plan, seed);
      Bits expected = call.run(plan, Runtime("seq"));
      threads.emplace_back([&, seed, call = std::move(call), expected = std::move(expected)] {
        GuardedScratchpad own(plan);
        for (int i = 0; i < 20; ++i) {
          wrong += call.run(plan, {}, seed % 2 ? own.data() : nullptr) != expected;
        }
      });
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("A failing pool or task gives one error, and the plan is still usable") {
  const Plan plan = compile(attention(256, 256), Options().nthr(4));
  ReversedPool pool{.result = 7};
  CHECK_THROWS_AS(run(plan, pool.runtime()), Error);
  pool.result = 0;
  CHECK((run(plan, pool.runtime()) == run(plan)));

  Graph graph;
  graph.add_tensor({0, PLAIT_F32, Shape{10, 512}});
  graph.add_tensor({1, PLAIT_S64, Shape{512}});
  graph.add_op({0, "Gather", {0, 1}, {2}});
  const Plan gather = compile(graph, Options().nthr(4));
  const Call call(gather);
  const Bits expected = call.run(gather);
  int64_t& index = static_cast<int64_t*>(call.inputs[1].data)[300];
  const int64_t valid = std::exchange(index, 10);
  CHECK_ERROR(call.run(gather), "10");
  index = valid;
  CHECK((call.run(gather) == expected));
}

TEST_CASE("A forked child computes the right result on every runtime", "[uninstrumented]") {
  const Plan plan = compile(attention(128, 128), Options().nthr(2));
  for (const char* kind : {"threadpool", "omp", "tbb"}) {
    CAPTURE(kind);
    const Runtime runtime(kind, 2);
    const Bits expected = run(plan, runtime);
    CHECK(holds_in_child([&] {
      const Plan again = compile(attention(128, 128), Options().nthr(2).set("cache", "false"));
      return run(plan, runtime) == expected && run(again) == expected;
    }));
  }
}

}  // namespace
}  // namespace plait::fixtures
