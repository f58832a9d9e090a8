"""Hot words and language models: reading them, weighing them for a search, and tuning the weights."""
