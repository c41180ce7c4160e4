"""The experiments of both papers, each into a CSV file and a plot."""
