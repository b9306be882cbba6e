"""Folders of onnxruntime-genai: a decoder in ONNX, its genai_config.json and its tokenizer."""
