"""Declares the layers for quantizing, dequantizing and packed weights."""
