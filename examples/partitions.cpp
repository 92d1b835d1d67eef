// A graph with an op of the host's own: Plait compiles what lies before and after it.
#include <cstdio>
#include <plait/plait.hpp>

int main() try {
  plait::Graph graph;
  graph.add_tensor({0, PLAIT_F32, plait::Shape{8, 32}});
  graph.add_tensor({2, PLAIT_F32, plait::Shape{8, 32}});  // Plait cannot infer what Sort gives.
  graph.add_op({0, "Tanh", {0}, {1}});
  graph.add_op({1, "Sort", {1}, {2}});
  graph.add_op({2, "Add", {1, 2}, {3}});

  std::vector<plait::Plan> plans;
  const plait::Partitions partitions(graph);
  for (size_t i = 0; i < partitions.size(); ++i) {
    if (partitions[i].supported) {
      plans.push_back(plait::compile(partitions.extract(i)));
    } else {
      std::printf("left to the host: %s\n", partitions[i].reason);
    }
  }
  return plans.size() == 2 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
