"""Quadruple extraction with a small encoder that scores every span."""
