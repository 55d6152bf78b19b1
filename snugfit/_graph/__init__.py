"""A traced function as one flat graph, with its sizes, costs and source lines."""
