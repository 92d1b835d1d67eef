# The tools that copy a wheel's libraries into it.
name: plait-wheel
channels:
  - conda-forge
dependencies:
  - python=3.14
  - wheel
  - patchelf>=0.18
