"""The interfaces that a backend implements: factories, workloads and tensor handles."""
