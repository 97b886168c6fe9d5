"""Reads and writes Arm NN's `.armnn` files. The modules beside `reading` and `writing` serve both."""
