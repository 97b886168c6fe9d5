"""What CpuAcc and the OpenCL backends share."""
