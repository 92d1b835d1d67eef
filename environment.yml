# Everything that builds, tests and lints Plait. The scripts install it on first use.
name: plait
channels:
  - conda-forge
dependencies:
  # Toolchain
  - clangxx=21
  - compiler-rt=21
  - clang-tools=21
  - lld=21
  - cmake>=3.28
  - ninja
  - ccache
  # Libraries
  - onednn=3.13.*=threadpool*
  - tbb-devel
  - libhwy=1.4
  - nlohmann_json=3.12
  - cli11=2.7
  - xxhash=0.8
  - catch2=3.16
  - dlpack=1.3
  # Python package and its tests
  - python=3.13
  - pip
  - nanobind
  - scikit-build-core
  - numpy
  - pytorch=2.14.*=cpu*
  - transformers=5
  - safetensors
  - pillow
  - pytest
  - ruff
  - mypy
  - pip:
      - expecttest
