// A program of its own, because it replaces the allocator.
#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>
#include <new>

#include "api/fixtures.hpp"

namespace {

std::atomic<int64_t> allocations = 0;
// The allocation with this number fails, and with `stays_out` so do all that follow.
std::atomic<int64_t> failing = INT64_MAX;
std::atomic<bool> stays_out = false;

void* allocate_or_fail(size_t alignment, size_t size) noexcept {
  const int64_t number = allocations++;
  if (stays_out ? number >= failing : number == failing) return nullptr;
  void* memory = nullptr;
  return posix_memalign(&memory, alignment, size) == 0 ? memory : nullptr;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return allocate_or_fail(alignment, size);
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return allocate_or_fail(alignof(std::max_align_t), size);
}
void* operator new(size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
// Inlined, this would look to GCC like freeing what the usual `new` gave.
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { operator delete(memory); }
#pragma GCC visibility pop

namespace plait::fixtures {
namespace {

TEST_CASE("Executing with the caller's scratchpad allocates nothing") {
  const Runtime runtime(GENERATE("threadpool", "seq", "omp"), 2);
  for (const Graph& graph : {attention(70, 130), attention(1, 900), mlp(150)}) {
    const int64_t at_start = allocations;
    const Plan plan = compile(graph, Options().nthr(2));
    const Call call(plan);
    std::vector<char> scratchpad(plan.scratchpad_bytes() + 1);
    call.run(plan, runtime);  // A pool may start its threads on first use.
    const int64_t before = allocations;
    plan.execute(call.inputs, call.outputs, runtime, scratchpad.data(), std::ssize(scratchpad));
    const int64_t after = allocations;
    CHECK(before > at_start);
    CHECK(after == before);
  }
}

TEST_CASE("A failure at any allocation gives an error or the right result") {
  stays_out = GENERATE(false, true);
  const Folder folder;
  const std::string tensors = folder / "outputs.safetensors";
  const std::string json = replaced(read_file("examples/mlp.json"), "256", "16");
  const std::vector<float> weights(64 * 16, 0.25F), x(3 * 64, 1);
  const Runtime runtime("seq");
  std::vector<float> y(3 * 64);
  const auto whole_life = [&] {
    Graph graph = Graph::parse(json);
    for (const uint64_t id : {1, 2, 3})
      graph.set_data(id, copied(weights.data(), id == 2 ? 64 : 4096));
    graph.explain(PLAIT_FORMAT_JSON, {}, runtime);
    const std::string saved = compile(graph, {}, runtime).save();
    const Plan plan =
        Plan::load(copied(saved.data(), std::ssize(saved)), runtime).bind({3}, runtime);
    const Tensor output = tensor_at(plan.outputs()[0], y.data());
    plan.execute({tensor_at(plan.inputs()[0], x.data())}, {output}, runtime);
    TensorFile::save(tensors, {"y"}, {output});
    return TensorFile(tensors).size() == 1 && y.back() == 66;
  };
  REQUIRE(whole_life());

  int64_t errors = 0;
  // Under a sanitizer, only every few.
  for (int64_t point = 0;; point += std::max(1, 100 / testing::case_count(100))) {
    clear_cache();
    y.back() = 0;
    bool acceptable = true;
    failing = allocations + point;
    try {
      acceptable = whole_life();
    } catch (const Error& error) {
      acceptable = error.status() == PLAIT_OUT_OF_MEMORY;
      ++errors;
    } catch (const std::bad_alloc&) {  // From the C++ wrapper's own strings.
      ++errors;
    }
    const bool reached = allocations > failing.exchange(INT64_MAX);
    CAPTURE(point, plait_last_error());
    REQUIRE(acceptable);
    if (!reached) break;
  }
  CHECK(errors > 100);
  CHECK(folder.file_count() == 1);
}

}  // namespace
}  // namespace plait::fixtures
