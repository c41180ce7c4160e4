"""Tasks as users write them, for the benchmarks of the aggregation rule."""
