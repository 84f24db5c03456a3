"""Safety classification of requests and dialogues: ru_safety, ru_sensitive and custom datasets."""
