// What the command line asks for.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace plait::cli {

struct Arguments {
  std::string graph;
  std::vector<std::string> graphs;  // For `check`.
  std::string inputs, outputs, weights, profile, artifact;
  std::string runtime = "threadpool", device;
  int threads = 0;
  std::map<std::string, std::string> options;
  std::map<std::string, int64_t> dimensions;
  uint64_t seed = 0;
  double seconds = 1;
  bool json = false, dot = false;
};

// Each returns the exit status, and throws for bad input.
int run_command(const Arguments& arguments);
int bench_command(const Arguments& arguments);
int check_command(const Arguments& arguments);
int explain_command(const Arguments& arguments);
int compile_command(const Arguments& arguments);
int devices_command(const Arguments& arguments);

}  // namespace plait::cli
