"""Reads and writes ONNX files. The modules beside `reading` and `writing` serve both."""
