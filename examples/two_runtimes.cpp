// One plan, run under OpenMP and then under oneTBB, with the same bits from both.
#include <cstdio>
#include <plait/plait.hpp>

int main() try {
  enum : uint64_t { kQuery, kKey, kValue, kOutput };
  plait::Graph graph;
  for (const uint64_t id : {kQuery, kKey, kValue}) {
    graph.add_tensor({id, PLAIT_F32, plait::Shape{1, 4, 256, 64}});
  }
  graph.add_op({0,
                "ScaledDotProductAttention",
                {kQuery, kKey, kValue},
                {kOutput},
                {{"causal", "top_left"}}});
  const plait::Plan plan = plait::compile(graph, plait::Options().nthr(4));

  std::vector<float> data(4 * 256 * 64);
  for (size_t i = 0; i < data.size(); ++i) data[i] = static_cast<float>(i % 23) / 23;
  const plait::Tensor input = plait::tensor_at(plan.inputs()[0], data.data());
  const auto run_on = [&](const char* runtime) {
    std::vector<float> output(data.size());
    plan.execute({input, input, input}, {plait::tensor_at(plan.outputs()[0], output.data())},
                 plait::Runtime(runtime));
    return output;
  };

  const bool same = run_on("omp") == run_on("tbb");
  std::printf("%sOpenMP and oneTBB %s\n", plan.explain().c_str(), same ? "agree" : "differ");
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
