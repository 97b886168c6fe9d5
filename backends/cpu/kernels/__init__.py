"""The kernels. Images are channels-last, and everything is float32."""
