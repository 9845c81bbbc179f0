"""`profile`: splits one step's joules by operator and by module."""
