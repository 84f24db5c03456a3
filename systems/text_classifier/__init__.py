"""Any Hugging Face sequence classifier as a guard."""
