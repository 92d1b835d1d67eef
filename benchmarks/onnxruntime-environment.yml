# ONNX Runtime, the peer for loading a model.
name: plait-onnxruntime-peer
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - onnxruntime
      - onnx
