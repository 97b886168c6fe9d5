"""Holds the kernels, a `KernelSpec` each. Images are channels-last, and data is float32 unless a module says otherwise.

task      one turn of the outermost loop; threads share the tasks
tile      the sums that stay in registers: a few pixels, or rows, by a few vectors of channels
panel     the weights of one tile's output channels, packed in the order in which they are read
band      the rows of an image, or the panels, that one task takes so that they stay in the cache
tap       one position in a window
epilogue  the elementwise layers that a kernel applies to its sums before it stores them
"""
