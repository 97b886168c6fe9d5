"""The TFLite (LiteRT) format."""
