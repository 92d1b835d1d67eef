# oneDNN's OpenMP build. It has the same file name as the threadpool build that Plait links, so it
# lives in an environment of its own.
name: plait-onednn-peer
channels:
  - conda-forge
dependencies:
  - onednn=3.13.*=omp*
