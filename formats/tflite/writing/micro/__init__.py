"""Fits a TFLite file to TFLite Micro, whose operators and types are a part of LiteRT's."""
