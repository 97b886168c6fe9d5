"""Reads and writes TFLite (LiteRT) files. The modules beside `reading` and `writing` serve both."""
