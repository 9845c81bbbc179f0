"""`bench`: sets a user's ops against one another. The package is not called `bench`, which is the function."""
