"""The domain `com.microsoft`, which ONNX Runtime's optimisers and quantisers write."""
