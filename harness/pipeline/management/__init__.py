"""Listing, inspecting and deleting stored runs."""
