"""`llm`: what a token costs on an OpenAI-style server, at each level of load."""
