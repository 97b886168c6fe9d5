"""The layers for quantizing, dequantizing and packed weights."""
