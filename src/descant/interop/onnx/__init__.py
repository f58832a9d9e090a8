"""ONNX graphs in the forms that sherpa-onnx loads, and the checks that they compute what the model does."""
