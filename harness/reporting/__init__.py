"""Terminal tables and SVG plots."""
