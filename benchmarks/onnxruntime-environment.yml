# ONNX Runtime, the peer for loading a model.
name: plait-onnxruntime-peer
channels:
  - conda-forge
dependencies:
  - python=3.13
  - onnxruntime=1.*=*cpu*
  - onnx
