"""One build: plan it, write a candidate for each table, test the candidates, publish them, and export."""
