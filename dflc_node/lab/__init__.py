"""Research tools: benchmarks, the simulator, and the papers' experiments."""
