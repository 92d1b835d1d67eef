# The tools that copy a wheel's libraries into it.
name: plait-wheel
channels:
  - conda-forge
dependencies:
  - python=3.13
  - wheel
  - patchelf>=0.18
