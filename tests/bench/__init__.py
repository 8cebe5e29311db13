"""The benchmarks behind docs/performance.md. Each line is a ratio of two sides that are measured in one run."""
