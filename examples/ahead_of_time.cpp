// Saves a graph with a named dimension, loads it again, and runs it at two sizes:
//   ahead_of_time FILE.plait
#include <cstdio>
#include <plait/plait.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: ahead_of_time FILE.plait");
  const std::vector<float> weights(64 * 64, 0.5F);

  plait::Graph graph;
  graph.add_tensor({0, PLAIT_F32, plait::Shape{"rows", 64}});
  graph.add_tensor({1, PLAIT_F32, plait::Shape{64, 64}});
  graph.set_data(1, plait::copied(weights.data(), 64 * 64 * sizeof(float)));
  graph.add_op({0, "MatMul", {0, 1}, {2}});
  plait::compile(graph, plait::Options().nthr(2)).save(argv[1]);

  const plait::Plan model = plait::Plan::load(argv[1]);
  for (const int64_t rows : {1, 100}) {
    const plait::Plan plan = model.bind({rows});
    std::vector<float> x(rows * 64, 1), y(rows * 64);
    plan.execute({plait::tensor_at(plan.inputs()[0], x.data())},
                 {plait::tensor_at(plan.outputs()[0], y.data())});
    if (y.back() != 32) return 1;
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
