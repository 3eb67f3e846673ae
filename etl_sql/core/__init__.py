"""Plain data that every other package shares: nodes, the graph, errors, columns and secrets."""
