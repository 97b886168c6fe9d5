"""One module for each family of layers. Each registers its own emitters."""
