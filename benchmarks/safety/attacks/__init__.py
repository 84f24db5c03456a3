"""Seeded attack transforms and their templates."""
