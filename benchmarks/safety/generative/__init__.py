"""What guards that query a language model share."""
