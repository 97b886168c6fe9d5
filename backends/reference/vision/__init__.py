"""CpuRef's workloads for resizing, warping, detection and moving pixels between axes."""
