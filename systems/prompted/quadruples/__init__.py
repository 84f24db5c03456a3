"""A prompted model as a quadruple extractor."""
