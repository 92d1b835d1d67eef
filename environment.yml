# Everything that builds Plait, and lints its C++. The scripts install it on first use.
name: plait
channels:
  - conda-forge
dependencies:
  # Toolchain
  - gcc=16
  - gxx=16
  - clang-tools=22
  - clang-22  # The built-in headers that clang-tidy needs.
  - cmake=4.4
  - ninja
  - ccache
  # Libraries
  - onednn=3.13.*=threadpool*
  - tbb-devel=2023
  - libhwy=1.4
  - nlohmann_json=3.12
  - cli11=2.7
  - xxhash=0.8
  - catch2=3.16
  - dlpack=1.3
  # The Python package. python/requirements.txt has what its tests and benchmarks need.
  - python=3.14
  - pip
  - pip:
      - nanobind==3.1.*
      - numpy==2.*
      - scikit-build-core==1.2.*
