#include <map>
#include <random>

#include "api/fixtures.hpp"

namespace plait::fixtures {
namespace {

std::vector<uint64_t> ops_of(const plait_partition_info& info) {
  return List(info.ops, info.op_count).to_vector();
}

TEST_CASE("No partition forms a cycle through the host's op, which comes with a reason") {
  Graph graph;
  for (const uint64_t id : {0, 2, 5}) graph.add_tensor({id, PLAIT_F32, Shape{8}});
  graph.add_op({0, "Tanh", {0}, {1}});
  graph.add_op({1, "Sort", {1}, {2}});
  graph.add_op({2, "Add", {1, 2}, {3}});
  graph.add_op({3, "End", {2}, {}});
  graph.add_op({4, "Wildcard", {0}, {5}});
  graph.add_op({5, "Exp", {5}, {6}});
  const Partitions partitions(graph);
  REQUIRE(partitions.size() == 4);
  CHECK(ops_of(partitions[0]) == std::vector<uint64_t>{4});
  CHECK(ops_of(partitions[1]) == std::vector<uint64_t>{0, 5});
  CHECK(ops_of(partitions[2]) == std::vector<uint64_t>{1, 3});
  CHECK_THAT(partitions[2].reason, Catch::Matchers::ContainsSubstring("Sort"));
  CHECK(compile(partitions.extract(3)).inputs().size() == 2);
  CHECK_THAT(graph.explain(), Catch::Matchers::ContainsSubstring("left to the host: Sort 1"));
  CHECK_ERROR(compile(graph), "op 1 (Sort)");
}

TEST_CASE("Running the partitions in order computes the graph") {
  std::mt19937 random(1);
  for (int round = testing::case_count(100); round > 0; --round) {
    // Each op adds two earlier tensors. The host knows "Plus", and Plait does not.
    Graph graph;
    graph.add_tensor({0, PLAIT_S32, Shape{}});
    std::vector<int32_t> expected = {1};
    std::vector<std::vector<uint64_t>> reads = {{}};
    for (uint64_t id = 1; id < 20; ++id) {
      const std::vector<uint64_t>& inputs =
          reads.emplace_back(std::vector{random() % id, random() % id});
      graph.add_tensor({id, PLAIT_S32, Shape{}});
      graph.add_op({id, random() % 4 ? "Add" : "Plus", inputs, {id}});
      expected.push_back(expected[inputs[0]] + expected[inputs[1]]);
    }
    std::map<uint64_t, int32_t> values = {{0, 1}};
    const Partitions partitions(graph);
    for (size_t i = 0; i < partitions.size(); ++i) {
      if (!partitions[i].supported) {
        const uint64_t id = partitions[i].ops[0];
        values[id] = values.at(reads[id][0]) + values.at(reads[id][1]);
        continue;
      }
      REQUIRE((i == 0 || !partitions[i - 1].supported));
      const Plan plan = compile(partitions.extract(i));
      std::vector<Tensor> inputs, outputs;
      for (const plait_port& port : plan.inputs())
        inputs.push_back(tensor_at(port, &values.at(port.id)));
      for (const plait_port& port : plan.outputs())
        outputs.push_back(tensor_at(port, &values[port.id]));
      plan.execute(inputs, outputs);
    }
    for (const uint64_t id : graph.outputs()) REQUIRE(values.at(id) == expected[id]);
  }
}

}  // namespace
}  // namespace plait::fixtures
