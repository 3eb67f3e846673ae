"""When things happen: plan, build candidates, test them, publish."""
